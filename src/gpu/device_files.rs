//! GPUs' device files, and which of them a process may open.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::error::DeviceTrouble;
use super::nvidia::devices;
use crate::node::{DeviceMinor, PciAddress, Vendor};
use crate::sys::{CpuSet, file_name, list_dir, read_value};

/// The folder of AMD's and Intel's files.
const RENDER_FOLDER: &str = "/dev/dri";

/// The folder with a subfolder for each of those, and for each card.
pub(super) const DRM_FOLDER: &str = "/sys/class/drm";

/// The file through which a program computes on a GPU of AMD or Intel.
pub fn render_file(minor: DeviceMinor) -> PathBuf {
    Path::new(RENDER_FOLDER).join(format!("renderD{minor}"))
}

/// The N of a file or folder called `renderDN`.
pub(super) fn render_minor(path: &Path) -> Option<DeviceMinor> {
    file_name(path).strip_prefix("renderD")?.parse().ok().map(DeviceMinor)
}

/// Finds out without opening it whether this process could use a device file.
pub(super) fn check_access(file: &Path) -> Result<(), DeviceTrouble> {
    match access(file, Access::READ_OK | Access::WRITE_OK) {
        Ok(()) => Ok(()),
        Err(Errno::PERM) => Err(DeviceTrouble::NoDevice),
        Err(Errno::ACCESS) => Err(DeviceTrouble::NoPermission(file.display().to_string())),
        Err(_) => Err(DeviceTrouble::NoDeviceFile(file.display().to_string())),
    }
}

/// Keeps the GPUs whose `file` this process can open, as the runtimes do. It is an error if none is
/// left. A cgroup or a container hides a GPU on purpose, so only the files whose mode keeps the user
/// out are returned.
pub(super) fn keep_openable<T>(
    gpus: &mut Vec<T>,
    file: impl Fn(&T) -> PathBuf,
) -> Result<Vec<String>, DeviceTrouble> {
    let (mut denied, mut first_trouble) = (Vec::new(), None);
    gpus.retain(|gpu| {
        let Err(trouble) = check_access(&file(gpu)) else { return true };
        match trouble {
            DeviceTrouble::NoPermission(file) => denied.push(file),
            other => _ = first_trouble.get_or_insert(other),
        }
        false
    });
    if gpus.is_empty() {
        let trouble = denied.into_iter().next().map(DeviceTrouble::NoPermission).or(first_trouble);
        return Err(trouble.unwrap_or(DeviceTrouble::NoDevice));
    }
    Ok(denied)
}

/// The render files whose device passes `test`, which is given its PCI vendor.
pub(super) fn render_files(test: impl Fn(Option<&str>) -> bool) -> Vec<PathBuf> {
    let is_wanted = |file: &PathBuf| {
        let vendor = Path::new(DRM_FOLDER).join(file_name(file)).join("device/vendor");
        render_minor(file).is_some() && test(read_value(vendor).as_deref())
    };
    list_dir(RENDER_FOLDER).into_iter().filter(is_wanted).collect()
}

/// Whether this process has open a file that passes `test`.
pub(super) fn is_open(test: impl Fn(&Path) -> bool) -> bool {
    list_dir("/proc/self/fd").iter().any(|link| link.read_link().is_ok_and(|file| test(&file)))
}

/// The addresses of a vendor's GPUs on the PCI bus, whatever the state of their driver.
pub(super) fn gpus_on_bus(pci_vendor: &str) -> Vec<PciAddress> {
    let is_gpu = |folder: &PathBuf| {
        read_value(folder.join("vendor")).as_deref() == Some(pci_vendor) && has_gpu_class(folder)
    };
    let folders = list_dir("/sys/bus/pci/devices").into_iter().filter(is_gpu);
    folders.filter_map(|folder| file_name(&folder).parse().ok()).collect()
}

/// Whether a PCI device is a display controller, or has the class of AMD's MI300 series.
pub fn has_gpu_class(folder: &Path) -> bool {
    read_value(folder.join("class"))
        .is_some_and(|class| class.starts_with("0x03") || class.starts_with("0x12"))
}

/// The CPUs next to the PCI device in `folder`, if the kernel names any.
pub fn local_cpus(folder: &Path) -> Option<CpuSet> {
    let cpus: CpuSet = read_value(folder.join("local_cpulist"))?.parse().ok()?;
    (!cpus.is_empty()).then_some(cpus)
}

/// How many of some files this process may open.
pub fn count_openable(files: &[PathBuf]) -> usize {
    files.iter().filter(|file| access(*file, Access::READ_OK).is_ok()).count()
}

/// Whether a device cgroup keeps this process from one. A file's mode would give `EACCES`.
pub fn is_denied_by_cgroup(file: &Path) -> bool {
    access(file, Access::READ_OK) == Err(Errno::PERM)
}

/// Text that is equal for two processes that can open the same GPUs. `chosen` is their `--vendor`.
///
/// `access(2)` gives a device cgroup's answer without opening the GPU. Where the driver has no
/// such files, the name of the device cgroup among the process's `cgroups` stands in.
pub fn view_key(chosen: Option<Vendor>, cgroups: &str) -> String {
    let may_be_nvidia = chosen.is_none_or(|vendor| vendor.is_nvidia());
    let mut files = if may_be_nvidia { devices::gpu_files() } else { Vec::new() };
    if files.is_empty() {
        files = list_dir(RENDER_FOLDER);
        files.retain(|file| render_minor(file).is_some());
    } else {
        // Access to a MIG slice is granted through these.
        files.extend(list_dir("/dev/nvidia-caps"));
    }
    if files.is_empty() {
        return cgroups
            .lines()
            .find(|line| line.contains(":devices:"))
            .unwrap_or_default()
            .to_owned();
    }
    files.retain(|file| access(file, Access::READ_OK).is_ok());
    files.iter().map(|file| file_name(file)).collect::<Vec<_>>().join(",")
}
