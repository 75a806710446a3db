//! Intel's part in what every vendor offers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::monitor::IntelMonitor;
use super::{cards, diagnosis, exposure, level_zero, mask, scan, self_test, sysman};
use crate::fault::Fault;
use crate::finding::Finding;
use crate::gpu::device_files::{is_open, render_files, render_minor};
use crate::gpu::diagnosis::{FrameworkBuild, Machine, ProgramFiles};
use crate::gpu::helper::{Helper, answer_with};
use crate::gpu::inventory::{GpuScan, Inventory, ScanRequest};
use crate::gpu::mask::{Mask, MaskRepair, ZE};
use crate::gpu::monitor::{LoadWatch, Monitor};
use crate::gpu::stack::GpuStack;
use crate::gpu::{self, DeviceView, Exposure, ExposureRequest, OwnGpu, ScanError};
use crate::node::{GpuIndex, Vendor};
use crate::options::Settings;
use crate::sys::Env;

/// The i915 and xe drivers, and Level Zero.
pub struct IntelStack;

impl GpuStack for IntelStack {
    /// Most laptops have a processor's graphics, which only `--vendor intel` puts to work.
    fn is_installed(&self) -> bool {
        cards::all().iter().any(|card| !card.is_integrated())
    }

    fn cards_on_bus(&self) -> usize {
        cards::on_bus()
    }

    fn device_files(&self) -> Vec<PathBuf> {
        render_files(|pci_vendor| pci_vendor == Some(cards::PCI_VENDOR))
    }

    fn scan(&self, request: &ScanRequest) -> GpuScan {
        scan::inventory(&Helper::new(request.env, request.settings), request.is_chosen)
            .map_err(|trouble| trouble.of(Vendor::Intel))
    }

    /// Sysman is not started in a process that may be the user's program.
    fn watch_load(&self, _: &Inventory, _: Duration) -> Option<Box<dyn LoadWatch>> {
        None
    }

    fn masks(&self) -> &'static [&'static str] {
        &[ZE]
    }

    fn visible(&self, view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
        mask::visible(view, mask)
    }

    fn why_hidden(&self, view: DeviceView, mask: &Mask) -> String {
        mask::why_hidden(view, mask)
    }

    fn repair(&self, view: DeviceView, mask: &Mask) -> Option<MaskRepair> {
        mask::repair(view, mask)
    }

    fn granted(&self, view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
        mask::granted(view, mask)
    }

    fn can_reorder(&self) -> bool {
        false
    }

    fn empty_mask(&self) -> &'static str {
        exposure::NO_GPU
    }

    fn expose(&self, request: &ExposureRequest) -> Result<Exposure, Fault> {
        exposure::expose(request)
    }

    fn keep(&self, view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure {
        exposure::keep(view, mask, own)
    }

    fn narrow(&self, exposure: &Exposure, own: &[OwnGpu]) -> Exposure {
        exposure::narrow(exposure, own)
    }

    /// The driver keeps its GPUs open, also when it was started by the newer `zeInitDrivers`.
    fn has_started(&self) -> bool {
        level_zero::has_started() || is_open(|file| render_minor(file).is_some())
    }

    fn monitor(&self) -> Result<Box<dyn Monitor>, ScanError> {
        Ok(Box::new(IntelMonitor::open().map_err(|trouble| trouble.of(Vendor::Intel))?))
    }

    fn answer(&self, _: &Env, question: &str) -> Option<String> {
        const TEST: &str = gpu::self_test::role(Vendor::Intel);
        match question {
            TEST => Some(gpu::self_test::answer(|task| self_test::test(&task()?))),
            sysman::READ => Some(answer_with(sysman::read_all)),
            diagnosis::COUNT => Some(answer_with(diagnosis::count_devices)),
            _ => None,
        }
    }

    fn examine(
        &self,
        env: &Env,
        settings: &Settings,
        view: DeviceView,
        mask: &Mask,
    ) -> (Vec<Finding>, Machine) {
        (diagnosis::examine(&Helper::new(env, settings), view, mask), Machine::read(view, mask))
    }

    fn examine_program(&self, program: &ProgramFiles, _: &Machine) -> Vec<Finding> {
        Vec::from_iter(program.cpu_only_libtorch("xpu", "XPU"))
    }

    fn reinstall(&self, python: &Path, build: &FrameworkBuild, _: &Machine) -> String {
        diagnosis::reinstall(python, build)
    }
}
