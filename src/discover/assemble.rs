//! Making one node of the cores, the GPUs of every device view, and what sysfs says of them.

use super::nics;
use super::sysfs::{self, PciPlace};
use crate::gpu::Inventory;
use crate::node::{Core, Device, Gpu, GpuIndex, Node, Vendor, boards};
use crate::sys::host_name;

/// Joins the cores with every view of the GPUs.
pub fn assemble(cores: Vec<Core>, inventories: &[&Inventory]) -> Node {
    let mut node = Node { name: Some(host_name()), cores, ..Node::default() };
    add_gpus(&mut node, inventories);

    let mut routes = Vec::new();
    for index in node.gpu_indices() {
        let place = node.gpu(index).pci.and_then(sysfs::locate_pci);
        set_locality(&mut node, index, place.as_ref());
        routes.extend(place.map(|place| (Device::Gpu(index), place.route)));
    }
    for (i, (nic, route)) in nics::read().into_iter().enumerate() {
        node.nics.push(nic);
        routes.push((Device::Nic(i), route));
    }
    // A machine with one NUMA node reports no node for its devices.
    if let [(only, _)] = node.cpus_by(|core| core.numa)[..] {
        routes.iter_mut().for_each(|(_, route)| route.numa = Some(only));
    }
    node.link_parts();
    node.links.complete(&routes);
    node
}

/// Adds each GPU once, in PCI order, with the links that the driver knows of.
fn add_gpus(node: &mut Node, inventories: &[&Inventory]) {
    for inventory in inventories {
        let is_new = |gpu: &&Gpu| node.gpus.iter().all(|known| known.key() != gpu.key());
        let new: Vec<Gpu> = inventory.gpus.iter().filter(is_new).cloned().collect();
        node.gpus.extend(new);
        node.warnings.extend(inventory.warnings.iter().cloned());
    }
    node.gpus.sort_by_key(|gpu| (gpu.pci, gpu.part));
    node.warnings.dedup();
    for inventory in inventories {
        let indices = inventory.indices_in(node);
        for &(a, b, link) in &inventory.links {
            node.links.set(Device::Gpu(indices[a]), Device::Gpu(indices[b]), link);
        }
    }
}

/// Gives a GPU its near CPUs and its NUMA node: those of sysfs if it has both, or else whichever
/// the driver gave, with the other worked out from that.
fn set_locality(node: &mut Node, index: GpuIndex, place: Option<&PciPlace>) {
    let gpu = node.gpu(index);
    let (cpus, numa) = match (place, &gpu.cpus) {
        (Some(place), _) if place.route.numa.is_some() && !place.cpus.is_empty() => {
            (Some(place.cpus.clone()), place.route.numa)
        }
        (_, Some(cpus)) => (Some(cpus.clone()), node.numa_of(cpus)),
        (_, None) => {
            let mut numa_nodes = node.cpus_by(|core| core.numa).into_iter();
            (numa_nodes.find(|(id, _)| Some(*id) == gpu.numa).map(|(_, cpus)| cpus), gpu.numa)
        }
    };
    let nearest = || {
        let board = if gpu.vendor == Vendor::Amd { sysfs::board_name() } else { None };
        boards::nearest_cpus(&board?, gpu.pci?, cpus.as_ref()?)
    };
    node.gpus[index.0].cpus = nearest().or(cpus);
    node.gpus[index.0].numa = numa;
}
