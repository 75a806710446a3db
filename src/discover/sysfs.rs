//! What `/sys` and `/dev` say about PCI devices.

use std::path::Path;

use crate::node::{CpuSet, MAX_GPUS, Nic, PciAddress, PciRoute};
use crate::sys::{file_name, list_dir, read_value};

/// Where a PCI device is.
pub struct PciPlace {
    /// The CPUs next to it.
    pub cpus: CpuSet,
    pub route: PciRoute,
}

/// Where a display device is. In a sandbox the address that NVML reports may
/// belong to another device, whose locality would mislead.
pub fn locate_pci(address: PciAddress) -> Option<PciPlace> {
    let folder = address.sysfs_folder();
    read_value(folder.join("class")).filter(|class| class.starts_with("0x03"))?;
    let cpus = read_value(folder.join("local_cpulist")).and_then(|list| list.parse().ok());
    Some(PciPlace { cpus: cpus.unwrap_or_default(), route: route(&folder)? })
}

/// A device's real path is its route: `/sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0`.
fn route(device: &Path) -> Option<PciRoute> {
    let real = device.canonicalize().ok()?;
    let parts = real.parent()?.iter().map(|part| part.to_string_lossy().into_owned());
    Some(PciRoute {
        bridges: parts.skip_while(|part| !part.starts_with("pci")).collect(),
        // -1 means that the firmware does not say.
        numa: read_value(real.join("numa_node")).and_then(|node| node.parse().ok()),
    })
}

pub fn nics() -> Vec<(Nic, PciRoute)> {
    let mut folders = list_dir("/sys/class/infiniband");
    folders.sort_by_key(|folder| folder.as_os_str().len());
    let nic = |folder: &std::path::PathBuf| {
        let ports = list_dir(folder.join("ports"));
        let active = ports.iter().find(|port| {
            read_value(port.join("state")).is_some_and(|state| state.starts_with("4:"))
        });
        let port = active.and_then(|port| file_name(port).parse().ok());
        let nic = Nic { name: file_name(folder), port, down: port.is_none() && !ports.is_empty() };
        (nic, route(&folder.join("device")).unwrap_or_default())
    };
    folders.iter().take(MAX_GPUS).map(nic).collect()
}
