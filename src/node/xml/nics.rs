//! The network adapters in an hwloc file.

use super::pci::PciType;
use super::tree::{Tree, XmlObject};
use crate::node::checks::check_count;
use crate::node::text::ParseError;
use crate::node::{Fabric, Nic, subnet_of};

pub struct FoundNic {
    pub nic: Nic,
    /// Its object in the tree.
    pub index: usize,
}

/// The adapters in the order of their names.
pub fn find(tree: &Tree) -> Result<Vec<FoundNic>, ParseError> {
    let is_slingshot = |object| PciType::of(object).is_some_and(|kind| kind.is_slingshot());
    let mut found = Vec::new();
    let mut slingshot = Vec::new();
    for (index, object) in tree.objects.iter().enumerate() {
        let parent = object.parent.map(|parent| &tree.objects[parent]);
        match object.kind() {
            "PCIDev" if is_slingshot(object) => slingshot.push(index),
            "OSDev" if is_rdma(object) && !parent.is_some_and(is_slingshot) => {
                found.push(FoundNic { nic: rdma_adapter(object, parent), index });
            }
            _ => continue,
        }
        check_count(found.len() + slingshot.len(), "NICs", object.line)?;
    }
    slingshot.sort_by_key(|&index| tree.objects[index].get("pci_busid"));
    for (place, index) in slingshot.into_iter().enumerate() {
        found.push(FoundNic { nic: slingshot_adapter(tree, index, place), index });
    }
    found.sort_by_cached_key(|found| (found.nic.name.len(), found.nic.name.clone()));
    Ok(found)
}

/// The code for OpenFabrics is 3 up to version 2, and a bit in version 3.
fn is_rdma(object: &XmlObject) -> bool {
    let kind = object.number("osdev_type").unwrap_or(0);
    object.get("NodeGUID").is_some()
        || kind & 32 != 0
        || (kind == 3 && object.get("Size").is_none())
}

/// hwloc records no link layer, but only InfiniBand gives an active port a LID.
fn rdma_adapter(object: &XmlObject, pci: Option<&XmlObject>) -> Nic {
    const ACTIVE: &str = "4";
    let of_port = |port: u32, name: &str| object.get(&format!("Port{port}{name}"));
    let has_lid = |port: u32| of_port(port, "LID").map(|lid| lid != "0x0");
    let active = (1..=4).filter(|&port| of_port(port, "State") == Some(ACTIVE));
    let port = active.min_by_key(|&port| has_lid(port) != Some(true));

    let name = object.get("name").unwrap_or("unnamed");
    let kind = pci.and_then(PciType::of);
    let by_lid = match port.and_then(has_lid) {
        Some(true) => Some(Fabric::InfiniBand),
        Some(false) => Some(Fabric::Ethernet),
        None => None,
    };
    let fabric = kind
        .as_ref()
        .and_then(PciType::special_fabric)
        .or(Fabric::by_name(name))
        .or(by_lid)
        .or(kind.as_ref().and_then(PciType::link_layer));
    let gid = port.and_then(|port| of_port(port, "GID0"));
    Nic {
        name: name.to_owned(),
        port,
        down: port.is_none() && of_port(1, "State").is_some(),
        fabric,
        subnet: if fabric == Some(Fabric::InfiniBand) { gid.and_then(subnet_of) } else { None },
        pcie_gbps: pci.and_then(pcie_gbps),
        ..Nic::default()
    }
}

/// Older versions of hwloc list only the interface, such as `hsn2`, which usually has the
/// device's number. Without that, the number is the adapter's `place` in PCI order.
fn slingshot_adapter(tree: &Tree, index: usize, place: usize) -> Nic {
    let pci = &tree.objects[index];
    let names = || tree.children(index).filter_map(|object| object.get("name"));
    let nic = Nic { fabric: Some(Fabric::Slingshot), pcie_gbps: pcie_gbps(pci), ..Nic::default() };
    if let Some(name) = names().find(|name| name.starts_with("cxi")) {
        return Nic { name: name.to_owned(), ..nic };
    }
    let interface = names().next();
    let digits = interface.and_then(|name| name.strip_prefix("hsn").or(name.strip_prefix("hsi")));
    let number = digits.and_then(|digits| digits.parse().ok()).unwrap_or(place);
    let named_after = interface.or(pci.get("pci_busid")).map(str::to_owned);
    Nic { name: format!("cxi{number}"), named_after, ..nic }
}

/// The file has GB/s, and 0 for a speed that hwloc could not read.
fn pcie_gbps(pci: &XmlObject) -> Option<u32> {
    let gigabytes: f64 = pci.get("pci_link_speed")?.parse().ok()?;
    Some((gigabytes * 8.0 + 0.5) as u32).filter(|&gbps| gbps > 0)
}
