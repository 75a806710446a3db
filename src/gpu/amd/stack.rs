//! AMD's part in what every vendor offers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::kfd::{self, KfdNodes};
use super::monitor::{AmdMonitor, AmdWatch};
use super::{diagnosis, exposure, mask, repair, scan, self_test};
use crate::fault::Fault;
use crate::finding::Finding;
use crate::gpu::device_files::{is_open, render_files};
use crate::gpu::diagnosis::{FrameworkBuild, Machine, ProgramFiles};
use crate::gpu::error::DeviceTrouble;
use crate::gpu::helper::{Helper, answer_with, within};
use crate::gpu::inventory::{GpuScan, Inventory, ScanRequest};
use crate::gpu::mask::{CUDA, HIP, Mask, MaskRepair, ROCR};
use crate::gpu::monitor::{LoadWatch, Monitor};
use crate::gpu::stack::GpuStack;
use crate::gpu::{self, DeviceView, Exposure, ExposureRequest, OwnGpu, ScanError};
use crate::node::{GpuIndex, Vendor};
use crate::options::Settings;
use crate::sys::Env;

/// The amdgpu driver and HIP.
pub struct AmdStack;

impl GpuStack for AmdStack {
    fn is_installed(&self) -> bool {
        !KfdNodes::read().is_empty()
    }

    fn cards_on_bus(&self) -> usize {
        scan::cards_on_bus()
    }

    fn device_files(&self) -> Vec<PathBuf> {
        // A partition's file belongs to no PCI device.
        render_files(|pci_vendor| matches!(pci_vendor, Some(scan::PCI_VENDOR) | None))
    }

    fn scan(&self, request: &ScanRequest) -> GpuScan {
        let (limit, with_health) = (request.settings.driver_timeout(), request.settings.check);
        let scan = within(limit, move || scan::inventory(with_health)).map_err(DeviceTrouble::from);
        scan.and_then(|scan| scan).map_err(|trouble| trouble.of(Vendor::Amd))
    }

    fn watch_load(&self, _: &Inventory, limit: Duration) -> Option<Box<dyn LoadWatch>> {
        let monitor = Arc::new(within(limit, AmdMonitor::open).ok()?.ok()?);
        Some(Box::new(AmdWatch { monitor, limit }))
    }

    fn masks(&self) -> &'static [&'static str] {
        &[ROCR, HIP, CUDA]
    }

    fn visible(&self, view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
        mask::visible(view, mask)
    }

    fn why_hidden(&self, view: DeviceView, mask: &Mask) -> String {
        mask::why_hidden(view, mask)
    }

    fn repair(&self, view: DeviceView, mask: &Mask) -> Option<MaskRepair> {
        repair::repair(view, mask)
    }

    fn can_reorder(&self) -> bool {
        true
    }

    fn empty_mask(&self) -> &'static str {
        ""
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

    /// Any call to HIP would start it. It keeps this file open from then on.
    fn has_started(&self) -> bool {
        is_open(|file| file == Path::new(kfd::DEVICE_FILE))
    }

    fn monitor(&self) -> Result<Box<dyn Monitor>, ScanError> {
        Ok(Box::new(AmdMonitor::open().map_err(|trouble| trouble.of(Vendor::Amd))?))
    }

    fn answer(&self, env: &Env, question: &str) -> Option<String> {
        const TEST: &str = gpu::self_test::role(Vendor::Amd);
        match question {
            TEST => Some(gpu::self_test::answer(|task| self_test::test(env, &task()?))),
            diagnosis::COUNT => Some(answer_with(|| diagnosis::count_devices(env))),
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
        Vec::from_iter(program.cpu_only_libtorch("hip", "ROCm"))
    }

    fn reinstall(&self, python: &Path, build: &FrameworkBuild, _: &Machine) -> String {
        diagnosis::reinstall(python, build)
    }
}
