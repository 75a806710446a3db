//! Listing the GPUs that a process can open.

use std::path::Path;

use super::kfd::{self, KfdGpu, KfdNodes};
use super::load::{AmdGpu, share_main_memory};
use crate::gpu::device_files::{check_access, gpus_on_bus, keep_openable, local_cpus, render_file};
use crate::gpu::error::DeviceTrouble;
use crate::gpu::{Health, Inventory};
use crate::node::{Gpu, Link, Vendor};
use crate::sys::{read_number, read_value};
use crate::units::Mib;

/// AMD's number on the PCI bus.
pub const PCI_VENDOR: &str = "0x1002";

/// How many of AMD's GPUs the PCI bus has. The ATI chips that serve as a board's console do not count.
pub fn cards_on_bus() -> usize {
    let is_console = |id: String| id.starts_with("0x4") || id.starts_with("0x5");
    let mut cards = gpus_on_bus(PCI_VENDOR);
    cards.retain(|card| !read_value(card.sysfs_folder().join("device")).is_some_and(is_console));
    cards.len()
}

/// Reads the GPUs. A card that is being reset makes this hang.
pub fn inventory(with_health: bool) -> Result<Inventory, DeviceTrouble> {
    let found = find()?;
    let health = |gpu: &AmdGpu| Some((gpu.gpu.key()?, health(&gpu.card)));
    let mut gpus: Vec<Gpu> = found.iter().map(AmdGpu::read).collect();
    share_main_memory(&mut gpus);
    Ok(Inventory {
        vendor: Vendor::Amd,
        gpus,
        links: links(&found),
        driver: read_value("/sys/module/amdgpu/version"),
        health: if with_health { found.iter().filter_map(health).collect() } else { Vec::new() },
        ..Inventory::default()
    })
}

/// The GPUs in PCI order.
pub fn find() -> Result<Vec<AmdGpu>, DeviceTrouble> {
    let nodes = KfdNodes::read();
    if nodes.is_empty() {
        return Err(DeviceTrouble::NotLoaded);
    }
    check_access(kfd::DEVICE_FILE.as_ref())?;
    let mut gpus: Vec<AmdGpu> = nodes.gpus.iter().map(|gpu| describe(gpu, &nodes.gpus)).collect();
    // The runtime skips a file that is missing, and does not start if any file's mode keeps it out.
    if let Some(file) = keep_openable(&mut gpus, |gpu| render_file(gpu.kfd.minor()))?.pop() {
        return Err(DeviceTrouble::NoPermission(file));
    }
    gpus.sort_by_key(|gpu| (gpu.gpu.pci, gpu.gpu.part));
    Ok(gpus)
}

fn describe(kfd: &KfdGpu, all: &[KfdGpu]) -> AmdGpu {
    let part = partition(kfd, all);
    let address = if part.is_some() { kfd.location().first_function() } else { kfd.location() };
    let card = address.sysfs_folder();

    // An APU has little or no memory of its own, and KFD offers main memory instead.
    let (own_bytes, offered) = (read_number::<u64>(card.join("mem_info_vram_total")), kfd.memory());
    let integrated = own_bytes.is_some_and(|own| own == 0 || Some(own) < offered);
    let bytes = if part.is_some() || integrated { offered } else { own_bytes.or(offered) };

    let model = read_value(card.join("product_name")).filter(|name| !name.is_empty());
    let gpu = Gpu {
        vendor: Vendor::Amd,
        uuid: kfd.uuid(),
        name: model.or_else(|| Some(format!("AMD {}", kfd.architecture()?))),
        pci: Some(address),
        part,
        order: Some(kfd.node),
        integrated,
        minor: Some(kfd.minor()),
        cpus: local_cpus(&card),
        // KFD's own link to a CPU says node 0 where the firmware says nothing.
        numa: read_number(card.join("numa_node")),
        total: bytes.map(Mib::from_bytes),
        ..Gpu::default()
    };
    AmdGpu { kfd: kfd.clone(), card, gpu }
}

/// Its number, if it is a partition of its card. A cgroup may hide the others.
fn partition(gpu: &KfdGpu, all: &[KfdGpu]) -> Option<u32> {
    // A virtual machine may have whole GPUs as the functions of one device.
    let is_later_partition = |gpu: &KfdGpu| {
        let own_file = gpu.location().sysfs_folder().join(format!("drm/renderD{}", gpu.minor()));
        gpu.location().function() > 0 && !own_file.exists()
    };
    let location = gpu.location();
    let is_divided = || {
        let mode = read_value(location.sysfs_folder().join("current_compute_partition"));
        let mut on_card = all.iter().filter(|other| other.location().first_function() == location);
        matches!(mode.as_deref(), Some("DPX" | "TPX" | "QPX" | "CPX"))
            || on_card.any(is_later_partition)
    };
    let is_partition = if location.function() > 0 { is_later_partition(gpu) } else { is_divided() };
    is_partition.then_some(location.function().into())
}

/// A node of 64 partitions has 4,000 files of links, so one partition answers for its card.
fn links(gpus: &[AmdGpu]) -> Vec<(usize, usize, Link)> {
    let mut links = Vec::new();
    let mut peers = Vec::new();
    for (a, gpu) in gpus.iter().enumerate() {
        if a == 0 || gpus[a - 1].gpu.pci != gpu.gpu.pci {
            let nodes = gpu.kfd.xgmi_peers();
            let linked = gpus.iter().filter(|other| nodes.contains(&other.kfd.node));
            peers = linked.map(|other| other.gpu.pci).collect();
        }
        let is_peer = |&b: &usize| b != a && peers.contains(&gpus[b].gpu.pci);
        links.extend((0..gpus.len()).filter(is_peer).map(|b| (a, b, Link::Xgmi)));
    }
    links
}

/// The link that a card reports ends at a bridge of its own, so it says nothing of the slot.
fn health(card: &Path) -> Health {
    let counts = read_value(card.join("ras/umc_err_count")).unwrap_or_default();
    let uncorrected = counts.lines().find_map(|line| line.strip_prefix("ue:")?.trim().parse().ok());
    Health { ecc_errors: uncorrected, ..Health::default() }
}
