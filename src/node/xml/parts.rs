//! The partitions of an AMD card and the tiles of an Intel card, which hwloc lists as the operating
//! system's devices below one PCI device.

use super::tree::{Tree, XmlObject};
use crate::node::Vendor;

/// The objects for the parts of the card at `card`, in order. A card in one piece has none.
pub fn find(tree: &Tree, card: usize, vendor: Vendor) -> Vec<usize> {
    let parts = match vendor {
        Vendor::Nvidia => Vec::new(),
        Vendor::Amd => partitions(tree, card),
        Vendor::Intel => tiles(tree, card),
    };
    if parts.len() > 1 { parts } else { Vec::new() }
}

/// Where ROCm gives the further partitions PCI functions that do not exist, hwloc cannot put them
/// below their card. They still follow its first one in the numbering.
fn partitions(tree: &Tree, card: usize) -> Vec<usize> {
    let number = |object: &XmlObject| object.get("name")?.strip_prefix("rsmi")?.parse::<u32>().ok();
    let mut all: Vec<(u32, usize)> =
        tree.of_kind("OSDev").filter_map(|(i, object)| Some((number(object)?, i))).collect();
    all.sort_unstable();

    let (mut parts, mut latest_card) = (Vec::new(), None);
    for (_, index) in all {
        let parent = tree.objects[index].parent;
        latest_card = parent.filter(|&i| tree.objects[i].kind() == "PCIDev").or(latest_card);
        if latest_card == Some(card) {
            parts.push(index);
        }
    }
    parts
}

/// A flat hierarchy has `ze0` and `ze1` side by side. A composite one has `ze0.0` and `ze0.1` in `ze0`.
fn tiles(tree: &Tree, card: usize) -> Vec<usize> {
    let devices_in = |parent: usize| -> Vec<usize> {
        let is_level_zero = |object: &XmlObject| {
            object.parent == Some(parent)
                && object.get("name").is_some_and(|name| name.starts_with("ze"))
        };
        tree.of_kind("OSDev").filter(|(_, object)| is_level_zero(object)).map(|(i, _)| i).collect()
    };
    let devices = devices_in(card);
    if let [only] = devices[..] { devices_in(only) } else { devices }
}
