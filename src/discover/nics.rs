//! The network adapters that sysfs lists.

use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::sysfs::route;
use crate::node::{CpuSet, Fabric, MAX_GPUS, Nic, PciRoute, subnet_of};
use crate::sys::{file_name, list_dir, read_value};

const SLINGSHOT: &str = "/sys/class/cxi";

/// The adapters in the order of their names, each with its place in the PCI tree.
pub fn read() -> Vec<(Nic, PciRoute)> {
    let mut nics = Vec::new();
    let mut add_class = |class: &str, describe: fn(&Path) -> Nic| {
        for folder in list_dir(class).iter().take(MAX_GPUS) {
            let device = folder.join("device");
            if class != SLINGSHOT && device.join("cxi").exists() {
                continue; // A second driver of a Slingshot adapter.
            }
            let cpus: Option<CpuSet> = number(device.join("local_cpulist"));
            let nic = Nic {
                pcie_gbps: pcie_gbps(&device),
                cpus: cpus.filter(|cpus| !cpus.is_empty()),
                ..describe(folder)
            };
            nics.push((nic, route(&device).unwrap_or_default()));
        }
    };
    add_class("/sys/class/infiniband", rdma_adapter);
    add_class(SLINGSHOT, slingshot_adapter);
    nics.sort_by_cached_key(|(nic, _)| (nic.name.len(), nic.name.clone()));
    nics.truncate(MAX_GPUS);
    nics
}

/// The first word of a file, such as the 200 of `200 Gb/sec (4X HDR)`.
fn number<T: std::str::FromStr>(path: PathBuf) -> Option<T> {
    read_value(path)?.split([' ', ':']).next()?.parse().ok()
}

/// The first four digits of a file such as `0x020700`.
fn pci_id(path: PathBuf) -> Option<u16> {
    u16::from_str_radix(read_value(path)?.get(2..6)?, 16).ok()
}

fn whole_gbps(gbps: f64) -> Option<u32> {
    Some((gbps + 0.5) as u32).filter(|&gbps| gbps > 0)
}

/// What is left for data after the encoding, as hwloc counts it.
fn pcie_gbps(device: &Path) -> Option<u32> {
    let transfers: f64 = number(device.join("current_link_speed"))?;
    let lanes: f64 = number(device.join("current_link_width"))?;
    let share = if transfers < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
    whole_gbps(transfers * lanes * share)
}

struct Port {
    folder: PathBuf,
    is_active: bool,
    link_layer: Option<Fabric>,
    gbps: Option<u32>,
}

impl Port {
    fn read(folder: PathBuf) -> Port {
        const ACTIVE: u32 = 4;
        let is_active = number(folder.join("state")) == Some(ACTIVE);
        let link_layer = match read_value(folder.join("link_layer")).as_deref() {
            Some("InfiniBand") => Some(Fabric::InfiniBand),
            Some("Ethernet") => Some(Fabric::Ethernet),
            _ => None,
        };
        // Reading the rate asks the adapter, and that of a port without a link means nothing.
        let gbps = if is_active { number(folder.join("rate")).and_then(whole_gbps) } else { None };
        Port { folder, is_active, link_layer, gbps }
    }
}

fn rdma_adapter(folder: &Path) -> Nic {
    let name = file_name(folder);
    let ports = list_dir(folder.join("ports")).into_iter().map(Port::read);
    let best = ports.min_by_key(|port| {
        (!port.is_active, port.link_layer != Some(Fabric::InfiniBand), std::cmp::Reverse(port.gbps))
    });
    let active = best.as_ref().filter(|port| port.is_active);
    let link_layer = best.as_ref().and_then(|port| port.link_layer);
    let fabric = special_fabric(folder).or(link_layer).or(Fabric::by_name(&name));
    let gid = match active {
        Some(port) if fabric == Some(Fabric::InfiniBand) => read_value(port.folder.join("gids/0")),
        _ => None,
    };
    Nic {
        name,
        port: active.and_then(|port| file_name(&port.folder).parse().ok()),
        down: best.is_some() && active.is_none(),
        denied: is_denied(folder),
        fabric,
        subnet: gid.as_deref().and_then(subnet_of),
        port_gbps: active.and_then(|port| port.gbps),
        ..Nic::default()
    }
}

/// The fabrics that the link layer does not show.
fn special_fabric(folder: &Path) -> Option<Fabric> {
    const IWARP_AND_USNIC: std::ops::RangeInclusive<u32> = 4..=6;
    let id = |name: &str| pci_id(folder.join("device").join(name)).unwrap_or(0);
    Fabric::by_pci(id("vendor"), id("class")).or_else(|| {
        IWARP_AND_USNIC.contains(&number(folder.join("node_type"))?).then_some(Fabric::Other)
    })
}

/// A container sees all of the host's adapters in sysfs, even if it was given none of them.
fn is_denied(folder: &Path) -> bool {
    let is_closed = |entry: &PathBuf| {
        let file = Path::new("/dev/infiniband").join(file_name(entry));
        rustix::fs::access(&file, Access::READ_OK | Access::WRITE_OK).is_err()
    };
    let entries = list_dir(folder.join("device/infiniband_verbs"));
    !entries.is_empty() && entries.iter().all(is_closed)
}

/// Its link is described by its Ethernet interface, which is also where libfabric looks.
fn slingshot_adapter(folder: &Path) -> Nic {
    let mut nic =
        Nic { name: file_name(folder), fabric: Some(Fabric::Slingshot), ..Nic::default() };
    if let Some(interface) = list_dir(folder.join("device/net")).first() {
        nic.down = read_value(interface.join("operstate")).as_deref() == Some("down");
        let mbps: Option<f64> = number(interface.join("speed"));
        nic.port_gbps = mbps.and_then(|mbps| whole_gbps(mbps / 1000.0));
    }
    nic
}
