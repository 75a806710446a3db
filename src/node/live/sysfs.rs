//! What `/sys` and `/dev` say about PCI devices.

use std::path::Path;

use rustix::fs::{Access, RawDir};

use crate::node::link::PciRoute;
use crate::node::{CpuSet, MAX_GPUS, Nic, PciAddress};
use crate::sys::{file_name, list_dir, read_value};

fn pci_folder(address: PciAddress) -> std::path::PathBuf {
    Path::new("/sys/bus/pci/devices").join(address.to_string())
}

/// A display device's near CPUs and its route. In a sandbox the address that NVML reports may
/// belong to another device, whose locality would mislead.
pub fn locate_pci(address: PciAddress) -> Option<(CpuSet, PciRoute)> {
    let folder = pci_folder(address);
    read_value(folder.join("class")).filter(|class| class.starts_with("0x03"))?;
    let cpus = read_value(folder.join("local_cpulist")).and_then(|list| list.parse().ok());
    Some((cpus.unwrap_or_default(), route(&folder)?))
}

pub fn is_nvswitch(address: PciAddress) -> bool {
    is_nvidia(&pci_folder(address), "0x0680")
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

/// How many NVIDIA GPUs the PCI bus has, whatever the state of the driver.
pub fn nvidia_cards_on_bus() -> usize {
    list_dir("/sys/bus/pci/devices").iter().filter(|folder| is_nvidia(folder, "0x03")).count()
}

fn is_nvidia(folder: &Path, class: &str) -> bool {
    let value = |name| read_value(folder.join(name)).unwrap_or_default();
    value("vendor") == "0x10de" && value("class").starts_with(class)
}

/// `/dev/nvidia0` and its kind.
pub fn gpu_files() -> Vec<std::path::PathBuf> {
    // Every rank lists /dev, so this allocates nothing for its hundreds of other entries.
    let Ok(dev) = std::fs::File::open("/dev") else { return Vec::new() };
    let (mut buffer, mut files) = ([std::mem::MaybeUninit::uninit(); 4096], Vec::new());
    let mut entries = RawDir::new(dev, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let minor = entry.file_name().to_bytes().strip_prefix(b"nvidia");
        let minor = minor.and_then(|digits| std::str::from_utf8(digits).ok()?.parse::<u32>().ok());
        files.extend(minor.map(|minor| format!("/dev/nvidia{minor}").into()));
    }
    files.sort();
    files
}

/// Text that is equal for two processes that can open the same GPUs.
///
/// `access(2)` gives a device cgroup's answer without opening the GPU. Where the driver has no
/// such files, the cgroup's own name stands in.
pub fn device_view() -> String {
    let mut files = gpu_files();
    if files.is_empty() {
        let cgroups = read_value("/proc/self/cgroup").unwrap_or_default();
        return cgroups
            .lines()
            .find(|line| line.contains(":devices:"))
            .unwrap_or_default()
            .to_owned();
    }
    // Access to a MIG slice is granted through these.
    files.extend(list_dir("/dev/nvidia-caps"));
    files.retain(|file| rustix::fs::access(file, Access::READ_OK).is_ok());
    files.iter().map(|file| file_name(file)).collect::<Vec<_>>().join(",")
}
