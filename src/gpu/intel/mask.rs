//! `ZE_AFFINITY_MASK`, read as Intel's driver reads it.
//!
//! It is a set, so it cannot change the order of the GPUs. An empty one hides nothing, and an entry
//! that names nothing is skipped. What its numbers count depends on the hierarchy.

use crate::gpu::DeviceView;
use crate::gpu::mask::{
    Mask, MaskRepair, ZE, ZE_HIERARCHY, ZE_PCI_ORDER, hides_all, leading_number,
};
use crate::node::GpuIndex;
use crate::sys::command::quote;
use crate::units::counted;
use crate::units::with_commas;

/// What Level Zero shows as one device.
#[derive(Clone, Copy, PartialEq)]
pub enum Hierarchy {
    /// A tile. `5` is the sixth of all, and an entry with a dot is dropped.
    Flat,
    /// A card, with those of its tiles that the mask leaves. `2` is a card, and `2.1` a tile.
    Composite,
}

impl Hierarchy {
    /// What a value of the variable asks for. The driver ignores any other spelling.
    pub fn named(value: &str) -> Option<Hierarchy> {
        match value {
            "FLAT" | "COMBINED" => Some(Hierarchy::Flat),
            "COMPOSITE" => Some(Hierarchy::Composite),
            _ => None,
        }
    }

    /// The one of a process that has this mask.
    pub fn of(view: DeviceView, mask: &Mask) -> Hierarchy {
        mask.get(ZE_HIERARCHY)
            .and_then(Hierarchy::named)
            .unwrap_or_else(|| Hierarchy::default_of(view))
    }

    /// The driver's default: flat on GPU Max, which alone has tiles.
    pub fn default_of(view: DeviceView) -> Hierarchy {
        if has_tiles(view) && !has_old_driver(view) {
            Hierarchy::Flat
        } else {
            Hierarchy::Composite
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Hierarchy::Flat => "FLAT",
            Hierarchy::Composite => "COMPOSITE",
        }
    }
}

/// Whether the driver counts cards, whatever hierarchy is asked for.
pub fn has_old_driver(view: DeviceView) -> bool {
    view.inventory().is_some_and(|inventory| inventory.is_always_composite)
}

pub fn has_tiles(view: DeviceView) -> bool {
    view.openable().iter().any(|&gpu| view.node.gpu(gpu).part.is_some())
}

/// The GPUs in the driver's order, each with the entry that stands for it.
pub fn entries(view: DeviceView, mask: &Mask, hierarchy: Hierarchy) -> Vec<(GpuIndex, String)> {
    let mut gpus = view.openable();
    if mask.get(ZE_PCI_ORDER).and_then(leading_number).is_none_or(|value| value == 0) {
        gpus.sort_by_key(|&gpu| view.node.gpu(gpu).integrated);
    }
    let mut entries = Vec::new();
    for (card, tiles) in view.node.cards(&gpus).into_iter().enumerate() {
        for &gpu in tiles {
            let entry = match (hierarchy, view.node.gpu(gpu).part) {
                (Hierarchy::Flat, _) => entries.len().to_string(),
                (Hierarchy::Composite, Some(tile)) => format!("{card}.{tile}"),
                (Hierarchy::Composite, None) => card.to_string(),
            };
            entries.push((gpu, entry));
        }
    }
    entries
}

/// The mask's value, if it hides anything.
pub fn value(mask: &Mask) -> Option<&str> {
    mask.get(ZE).filter(|value| !matches!(*value, "" | "default"))
}

/// The numbers of an entry such as `2.1`. `None` for one that is negative or no number.
fn numbers(entry: &str) -> Option<Vec<usize>> {
    entry.split_terminator('.').map(|number| leading_number(number.trim_start())).collect()
}

/// The GPUs that one entry of a mask names.
pub fn named(all: &[(GpuIndex, String)], entry: &str, hierarchy: Hierarchy) -> Vec<GpuIndex> {
    let Some(wanted) = numbers(entry) else { return Vec::new() };
    let is_named = |own: &str| match (&numbers(own).unwrap_or_default()[..], &wanted[..]) {
        ([own, ..], [device]) => own == device,
        _ if hierarchy == Hierarchy::Flat => false,
        ([own_card, own_tile], [card, tile]) => (own_card, own_tile) == (card, tile),
        ([own_card], [card, 0]) => own_card == card,
        _ => false,
    };
    all.iter().filter(|(_, own)| is_named(own)).map(|(gpu, _)| *gpu).collect()
}

/// The GPUs that Level Zero shows, in its order.
pub fn visible(view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
    in_hierarchy(view, mask, Hierarchy::of(view, mask))
}

fn in_hierarchy(view: DeviceView, mask: &Mask, hierarchy: Hierarchy) -> Vec<GpuIndex> {
    let all = entries(view, mask, hierarchy);
    let mut gpus: Vec<GpuIndex> = all.iter().map(|(gpu, _)| *gpu).collect();
    let Some(value) = value(mask) else { return gpus };
    let words = || value.split_terminator(',').map(str::trim_start);
    // An entry without a number makes the driver abort the program.
    if words()
        .any(|entry| numbers(entry.trim_start_matches('-')).is_none_or(|list| list.is_empty()))
    {
        return Vec::new();
    }
    let chosen: Vec<GpuIndex> = words().flat_map(|entry| named(&all, entry, hierarchy)).collect();
    gpus.retain(|gpu| chosen.contains(gpu));
    gpus
}

/// Why the mask leaves nothing, with the fix.
pub fn why_hidden(view: DeviceView, mask: &Mask) -> String {
    let (value, gpus) = (value(mask).unwrap_or_default(), view.openable());
    if Hierarchy::of(view, mask) == Hierarchy::Flat || !has_tiles(view) {
        return hides_all(ZE, value, gpus.len());
    }
    format!(
        "{ZE}='{value}' hides every GPU; under the hierarchy COMPOSITE it counts {} from 0, and 0.1 is a tile; unset or correct it",
        counted(view.node.cards(&gpus).len(), "card")
    )
}

/// A mask that was written for the composite hierarchy, in the flat one. Sites' older scripts write
/// tiles as `0.1`, and Slurm counts cards.
pub fn repair(view: DeviceView, mask: &Mask) -> Option<MaskRepair> {
    let value = value(mask)?;
    if Hierarchy::of(view, mask) != Hierarchy::Flat {
        return None;
    }
    let meant = in_hierarchy(view, mask, Hierarchy::Composite);
    let cause = if value.split(',').all(|entry| entry.contains('.')) {
        "names tiles within cards"
    } else if mask.others.outer.is_none() && schedulers_list(view, mask).as_deref() == Some(value) {
        "is Slurm's list of cards"
    } else {
        return None;
    };
    if meant.is_empty() || meant == visible(view, mask) {
        return None;
    }
    let mut flat = entries(view, mask, Hierarchy::Flat);
    flat.retain(|(gpu, _)| meant.contains(gpu));
    let tiles = flat.into_iter().map(|(_, entry)| entry).collect::<Vec<_>>().join(",");
    let mut repaired = mask.clone();
    repaired.set(ZE, Some(&tiles));
    Some(MaskRepair {
        mask: repaired,
        trouble: format!(
            "{ZE}={} {cause}, but under the hierarchy FLAT Level Zero counts only tiles",
            quote(value)
        ),
        fix: format!("export {ZE}={tiles}, or {ZE_HIERARCHY}=COMPOSITE"),
    })
}

/// What Slurm writes: the task's cards, which under a device cgroup are counted from 0.
fn schedulers_list(view: DeviceView, mask: &Mask) -> Option<String> {
    let (granted, cards) = (&mask.others.granted, view.node.cards(&view.openable()).len());
    let numbers: Vec<usize> =
        if cards == granted.len() { (0..cards).collect() } else { granted.clone() };
    let list = with_commas(&numbers);
    (!list.is_empty()).then_some(list)
}

/// The tiles of the cards that Slurm has granted.
pub fn granted(view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
    let Some(list) = schedulers_list(view, mask) else { return Vec::new() };
    let mut of_cards = mask.clone();
    of_cards.set(ZE, Some(&list));
    in_hierarchy(view, &of_cards, Hierarchy::Composite)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{INTEL_GPUS, TestNode, indices, masks_of};

    /// GPU 0 is integrated. GPUs 1-2 and 3-4 are the tiles of two cards.
    #[track_caller]
    fn assert_shows(variables: &str, expected: &[usize]) {
        let node = TestNode::new(INTEL_GPUS);
        assert_eq!(visible(node.view(), &masks_of(variables)), indices(expected), "{variables}");
    }

    #[test]
    fn an_integrated_gpu_comes_last_unless_the_pci_order_is_asked_for() {
        assert_shows("ZE_AFFINITY_MASK=", &[1, 2, 3, 4, 0]);
        assert_shows("ZE_AFFINITY_MASK=0", &[1]);
        assert_shows("ZE_AFFINITY_MASK=0 ZE_ENABLE_PCI_ID_DEVICE_ORDER=1", &[0]);
    }

    #[test]
    fn a_flat_mask_is_a_set_of_tiles() {
        assert_shows("ZE_AFFINITY_MASK=3,9,0,3,0.1", &[1, 4]);
        assert_shows("ZE_AFFINITY_MASK=1 ZE_FLAT_DEVICE_HIERARCHY=composite", &[2]);
        for hides_all in ["-1", "9", "0.1", "1,x"] {
            assert_shows(&format!("ZE_AFFINITY_MASK={hides_all}"), &[]);
        }
    }

    #[test]
    fn a_composite_mask_names_cards_and_their_tiles() {
        let composite =
            |value| format!("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ZE_AFFINITY_MASK={value}");
        assert_shows(&composite("1"), &[3, 4]);
        assert_shows(&composite("1.1,0.0,2.0"), &[1, 4, 0]);
        assert_shows(&composite("1.2"), &[]);
    }

    #[test]
    fn a_composite_mask_in_the_flat_hierarchy_is_translated() {
        let node = TestNode::new(INTEL_GPUS);
        let repaired = |value: &str, granted: &[usize], is_nested: bool| {
            let mut mask = masks_of(&format!("ZE_AFFINITY_MASK={value}"));
            (mask.others.granted, mask.others.outer) =
                (granted.to_vec(), is_nested.then(Default::default));
            repair(node.view(), &mask)?.mask.get(ZE).map(String::from)
        };
        assert_eq!(repaired("0.1", &[], false).as_deref(), Some("1"));
        assert_eq!(repaired("7.1", &[], false), None);
        assert_eq!(repaired("1", &[1], false).as_deref(), Some("2,3"));
        assert_eq!(repaired("0,1,2", &[4, 5, 6], false).as_deref(), Some("0,1,2,3,4"));
        // A tile that a wrapper or an outer gpurun has chosen.
        assert_eq!(repaired("1", &[0], false), None);
        assert_eq!(repaired("1", &[0, 1], false), None);
        assert_eq!(repaired("0", &[0], true), None);
    }
}
