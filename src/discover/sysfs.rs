//! What `/sys` and `/dev` say about PCI devices.

use std::path::Path;

use crate::gpu::device_files::{has_gpu_class, local_cpus};
use crate::node::{CpuSet, PciAddress, PciRoute};
use crate::sys::{read_number, read_value};

/// Where a PCI device is.
pub struct PciPlace {
    /// The CPUs next to it.
    pub cpus: CpuSet,
    pub route: PciRoute,
}

/// Where a GPU is. In a sandbox the address that NVML reports may
/// belong to another device, whose locality would mislead.
pub fn locate_pci(address: PciAddress) -> Option<PciPlace> {
    let folder = address.sysfs_folder();
    if !has_gpu_class(&folder) {
        return None;
    }
    Some(PciPlace { cpus: local_cpus(&folder).unwrap_or_default(), route: route(&folder)? })
}

/// A device's real path is its route: `/sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0`.
pub fn route(device: &Path) -> Option<PciRoute> {
    let real = device.canonicalize().ok()?;
    let parts = real.parent()?.iter().map(|part| part.to_string_lossy().into_owned());
    Some(PciRoute {
        bridges: parts.skip_while(|part| !part.starts_with("pci")).collect(),
        // -1 means that the firmware does not say.
        numa: read_number(real.join("numa_node")),
    })
}

/// The main board's model.
pub fn board_name() -> Option<String> {
    ["/sys/devices/virtual/dmi/id/board_name", "/sys/class/dmi/id/board_name"]
        .iter()
        .find_map(read_value)
}
