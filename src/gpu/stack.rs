//! What gpurun needs from each GPU vendor.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::diagnosis::{FrameworkBuild, Machine, ProgramFiles};
use super::error::ScanError;
use super::exposure::{Exposure, ExposureRequest, OwnGpu};
use super::inventory::{GpuScan, Inventory, ScanRequest};
use super::mask::{Mask, MaskRepair};
use super::monitor::{LoadWatch, Monitor};
use super::view::DeviceView;
use crate::fault::Fault;
use crate::finding::Finding;
use crate::node::GpuIndex;
use crate::options::Settings;
use crate::sys::Env;

/// One vendor's driver and runtime.
pub trait GpuStack {
    // Scanning.

    /// Whether the kernel's driver has GPUs here, whether or not this process may open them.
    fn is_installed(&self) -> bool;

    /// How many of the vendor's cards the PCI bus has, whatever the state of their driver.
    fn cards_on_bus(&self) -> usize;

    /// The device file of each GPU that the driver has.
    fn device_files(&self) -> Vec<PathBuf>;

    /// Lists the GPUs that this process can open.
    fn scan(&self, request: &ScanRequest) -> GpuScan;

    /// Opens a way to read their load that is quicker than a new scan, if there is one.
    fn watch_load(&self, inventory: &Inventory, limit: Duration) -> Option<Box<dyn LoadWatch>>;

    // Reading a mask.

    /// The variables that hide GPUs, in the order in which the runtime applies them.
    fn masks(&self) -> &'static [&'static str];

    /// The GPUs that the runtime shows under a mask, in its order.
    fn visible(&self, view: DeviceView, mask: &Mask) -> Vec<GpuIndex>;

    /// Why a mask leaves none of the GPUs that can be opened, with the fix.
    fn why_hidden(&self, view: DeviceView, mask: &Mask) -> String;

    /// The mask that was meant, where the runtime would misread one in a known way.
    fn repair(&self, view: DeviceView, mask: &Mask) -> Option<MaskRepair>;

    /// The GPUs that the scheduler has granted, where a mask can easily be mistaken about them.
    fn granted(&self, _: DeviceView, _: &Mask) -> Vec<GpuIndex> {
        Vec::new()
    }

    // Writing a mask.

    /// Whether a mask can change the order of the GPUs.
    fn can_reorder(&self) -> bool;

    /// A value of [`GpuStack::masks`] that hides every GPU.
    fn empty_mask(&self) -> &'static str;

    /// The mask that shows a rank some GPUs.
    fn expose(&self, request: &ExposureRequest) -> Result<Exposure, Fault>;

    /// What a running program sees under the mask that it has.
    fn keep(&self, view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure;

    /// The mask that leaves only the `own` GPUs of an exposure.
    fn narrow(&self, exposure: &Exposure, own: &[OwnGpu]) -> Exposure;

    /// Whether this process has started the runtime, which reads its mask only once.
    fn has_started(&self) -> bool;

    // Watching and testing.

    /// Opens a line to the driver for the length of a run. Any call on it may hang.
    fn monitor(&self) -> Result<Box<dyn Monitor>, ScanError>;

    /// In a helper process: what to print for a question, unless it is not one of this vendor's.
    /// One of them must be the self-test.
    fn answer(&self, env: &Env, question: &str) -> Option<String>;

    // Explaining.

    /// The doctor's findings on the driver, the runtime and the mask.
    fn examine(
        &self,
        env: &Env,
        settings: &Settings,
        view: DeviceView,
        mask: &Mask,
    ) -> (Vec<Finding>, Machine);

    /// Its findings on the libraries of a program.
    fn examine_program(&self, program: &ProgramFiles, machine: &Machine) -> Vec<Finding>;

    /// The command that gives `python` a build of a framework for these GPUs.
    fn reinstall(&self, python: &Path, build: &FrameworkBuild, machine: &Machine) -> String;
}
