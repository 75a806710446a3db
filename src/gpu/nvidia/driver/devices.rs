//! NVIDIA's devices as `/sys` and `/dev` show them, whatever the state of the driver.

use std::path::{Path, PathBuf};

use rustix::fs::RawDir;

use crate::node::PciAddress;
use crate::sys::{list_dir, read_value};

/// Whether the device at an address is an NVSwitch.
pub fn is_nvswitch(address: PciAddress) -> bool {
    is_nvidia(&address.sysfs_folder(), "0x0680")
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
pub fn gpu_files() -> Vec<PathBuf> {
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
