//! Making one node of the cores, the GPUs of every device view, and what sysfs says of them.

use super::sysfs;
use crate::gpu::nvidia::Inventory;
use crate::node::{Core, Device, GpuIndex, Node};

/// Joins the cores with every view of the GPUs.
pub fn assemble(cores: Vec<Core>, inventories: &[&Inventory]) -> Node {
    let mut node = Node { name: Some(crate::sys::host_name()), cores, ..Node::default() };
    for inventory in inventories {
        let new = inventory
            .gpus
            .iter()
            .filter(|gpu| node.gpus.iter().all(|known| known.uuid != gpu.uuid));
        node.gpus.extend(new.cloned().collect::<Vec<_>>());
        node.warnings.extend(inventory.warnings.iter().cloned());
    }
    node.gpus.sort_by_key(|gpu| gpu.pci);
    node.warnings.dedup();

    for inventory in inventories {
        let indices = inventory.indices_in(&node);
        for &(a, b, link) in &inventory.links {
            node.links.set(Device::Gpu(indices[a]), Device::Gpu(indices[b]), link);
        }
    }
    let mut routes = Vec::new();
    for i in 0..node.gpus.len() {
        let place = node.gpus[i].pci.and_then(sysfs::locate_pci);
        if let Some((cpus, route)) =
            place.as_ref().filter(|(cpus, route)| route.numa.is_some() && !cpus.is_empty())
        {
            (node.gpus[i].cpus, node.gpus[i].numa) = (Some(cpus.clone()), route.numa);
        } else if let Some(cpus) = &node.gpus[i].cpus {
            node.gpus[i].numa = node.numa_of(cpus);
        } else if let Some((_, cpus)) = node
            .cpus_by(|core| core.numa)
            .into_iter()
            .find(|(id, _)| Some(*id) == node.gpus[i].numa)
        {
            node.gpus[i].cpus = Some(cpus);
        }
        routes.extend(place.map(|(_, route)| (Device::Gpu(GpuIndex(i)), route)));
    }
    for (i, (nic, route)) in sysfs::nics().into_iter().enumerate() {
        node.nics.push(nic);
        routes.push((Device::Nic(i), route));
    }
    // A machine with one NUMA node reports no node for its devices.
    if let [(only, _)] = node.cpus_by(|core| core.numa)[..] {
        routes.iter_mut().for_each(|(_, route)| route.numa = Some(only));
    }
    node.links.complete(&routes);
    node
}
