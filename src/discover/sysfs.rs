//! What `/sys` and `/dev` say about PCI devices.

use std::path::Path;

use crate::node::{CpuSet, PciAddress, PciRoute};
use crate::sys::read_value;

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
pub fn route(device: &Path) -> Option<PciRoute> {
    let real = device.canonicalize().ok()?;
    let parts = real.parent()?.iter().map(|part| part.to_string_lossy().into_owned());
    Some(PciRoute {
        bridges: parts.skip_while(|part| !part.starts_with("pci")).collect(),
        // -1 means that the firmware does not say.
        numa: read_value(real.join("numa_node")).and_then(|node| node.parse().ok()),
    })
}
