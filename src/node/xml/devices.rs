//! The GPUs and NICs in an hwloc file's PCI tree.

use super::nics::{self, FoundNic};
use super::pci::PciType;
use super::tree::Tree;
use super::{fabric, parts};
use crate::node::checks::check_count;
use crate::node::text::ParseError;
use crate::node::{
    CpuSet, Device, Gpu, GpuIndex, Nic, Node, PciAddress, PciRoute, Uuid, Vendor, boards,
};
use crate::units::Mib;

struct PciGpu {
    address: PciAddress,
    vendor: Vendor,
    /// Its object in the tree.
    index: usize,
}

/// The GPUs in PCI order.
fn find_gpus(tree: &Tree) -> Result<Vec<PciGpu>, ParseError> {
    let mut found = Vec::new();
    for (index, object) in tree.of_kind("PCIDev") {
        let address = object.get("pci_busid").unwrap_or_default().parse::<PciAddress>();
        let address = address.map_err(|error| ParseError::new(object.line, error))?;
        let Some(kind) = PciType::of(object) else {
            let cause = format!("device {address} has no readable pci_type; export the file again");
            return Err(ParseError::new(object.line, cause));
        };
        if let Some(vendor) = kind.gpu_vendor(address) {
            found.push(PciGpu { address, vendor, index });
            check_count(found.len(), "GPUs", object.line)?;
        }
    }
    found.sort_by_key(|gpu| gpu.address);
    Ok(found)
}

pub(super) fn read(tree: &Tree, node: &mut Node) -> Result<(), ParseError> {
    let board = tree.objects[0].get("DMIBoardName").unwrap_or_default();
    let (mut routes, mut objects) = (Vec::new(), Vec::new());
    for PciGpu { address, vendor, index } in find_gpus(tree)? {
        let (cpus, route) = locality(tree, index, node)?;
        let cpus = cpus.map(|cpus| boards::nearest_cpus(board, address, &cpus).unwrap_or(cpus));
        let card =
            Gpu { vendor, pci: Some(address), cpus, numa: route.numa, ..described(tree, index) };
        for (object, gpu) in divided(tree, index, card) {
            routes.push((Device::Gpu(GpuIndex(node.gpus.len())), route.clone()));
            objects.push(object);
            node.gpus.push(gpu);
            check_count(node.gpus.len(), "GPUs", tree.objects[object].line)?;
        }
    }
    for (i, FoundNic { nic, index }) in nics::find(tree)?.into_iter().enumerate() {
        let (cpus, route) = locality(tree, index, node)?;
        node.nics.push(Nic { cpus, ..nic });
        routes.push((Device::Nic(i), route));
    }

    fabric::read(tree, &objects, node)?;
    let socketed =
        node.gpus.iter().filter(|gpu| gpu.name.as_ref().is_some_and(|name| name.contains("SXM")));
    if socketed.count() > 1 && tree.matrices.iter().all(|matrix| matrix.name != "NVLinkBandwidth") {
        node.warnings.push("the file records no NVLinks, so only PCIe paths are shown; export it with hwloc 2.5 or later".into());
    }
    node.link_parts();
    node.links.complete(&routes);
    Ok(())
}

/// What the operating system's devices below a PCI device say about it.
fn described(tree: &Tree, index: usize) -> Gpu {
    let below = tree.children(index);
    let info = |name: &str| {
        below.clone().filter_map(|object| object.get(name)).find(|value| !value.is_empty())
    };
    let amd_uuid = || Uuid::of_amd(u64::from_str_radix(info("AMDUUID")?, 16).ok()?);
    Gpu {
        name: info("GPUModel")
            .or(info("LevelZeroModel"))
            .or(tree.objects[index].get("PCIDevice"))
            .map(str::to_owned),
        uuid: info("NVIDIAUUID").map(|uuid| Uuid(uuid.to_owned())).or_else(amd_uuid),
        total: memory(info),
        ..Gpu::default()
    }
}

fn memory<'a>(info: impl Fn(&str) -> Option<&'a str>) -> Option<Mib> {
    let sizes = [
        "CUDAGlobalMemorySize",
        "RSMIVRAMSize",
        "LevelZeroHBMSize",
        "LevelZeroDDRSize",
        "OpenCLGlobalMemorySize",
    ];
    let kib = |name| info(name)?.trim_end_matches("KiB").parse::<u64>().ok();
    sizes.into_iter().find_map(kib).map(|kib| Mib(kib / 1024).min(Mib::MAX))
}

/// The GPUs of the card at `index`, each with its object.
fn divided(tree: &Tree, index: usize, card: Gpu) -> Vec<(usize, Gpu)> {
    let objects = parts::find(tree, index, card.vendor);
    if objects.is_empty() {
        return vec![(index, card)];
    }
    // Where only the first part has a size, it is that of the card.
    let size_of = |&object: &usize| memory(|name| tree.objects[object].get(name));
    let sizes: Option<Vec<Mib>> = objects.iter().map(size_of).collect();
    let share = card.total.map(|total| Mib(total.0 / objects.len() as u64));
    let part = |(number, &object): (usize, &usize)| {
        let total = sizes.as_ref().map(|sizes| sizes[number]).or(share);
        (object, Gpu { part: Some(number as u32), total, ..card.clone() })
    };
    objects.iter().enumerate().map(part).collect()
}

/// The CPUs of the first ancestor that is not an I/O object, and the bridges on the way there.
fn locality(
    tree: &Tree,
    index: usize,
    node: &Node,
) -> Result<(Option<CpuSet>, PciRoute), ParseError> {
    let bridges = tree.lineage(index).filter(|(_, object)| object.kind() == "Bridge");
    let mut route = PciRoute { bridges: bridges.map(|(i, _)| i.to_string()).collect(), numa: None };
    route.bridges.reverse();
    let Some((_, home)) = tree.lineage(index).find(|(_, object)| object.get("cpuset").is_some())
    else {
        return Ok((None, route));
    };
    let cpus = home.bitmap("cpuset")?.unwrap_or_default().intersection(&node.cpus());
    let only_node =
        home.bitmap("nodeset")?.filter(|nodes| nodes.len() == 1).and_then(|nodes| nodes.first());
    route.numa = node.numa_of(&cpus).or(only_node);
    Ok(((!cpus.is_empty()).then_some(cpus), route))
}
