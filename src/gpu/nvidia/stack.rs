//! NVIDIA's part in what every vendor offers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cuda::{self, AliasFolder};
use super::driver::{devices, module_version};
use super::nvml::Nvml;
use super::scan::{NvmlWatch, Probe, read_gpus};
use super::visibility::{exposure, view};
use super::{diagnosis, helper, self_test};
use crate::fault::Fault;
use crate::finding::Finding;
use crate::gpu::diagnosis::{FrameworkBuild, Machine, ProgramFiles};
use crate::gpu::inventory::{GpuScan, Inventory, ScanRequest};
use crate::gpu::mask::{self, Mask, MaskRepair};
use crate::gpu::monitor::{LoadWatch, Monitor};
use crate::gpu::stack::GpuStack;
use crate::gpu::{self, DeviceView, Exposure, ExposureRequest, OwnGpu, ScanError};
use crate::node::{GpuIndex, Vendor};
use crate::options::Settings;
use crate::sys::Env;

/// NVML and CUDA.
pub struct NvidiaStack;

impl GpuStack for NvidiaStack {
    fn is_installed(&self) -> bool {
        module_version().is_some() && !devices::gpu_files().is_empty()
    }

    fn cards_on_bus(&self) -> usize {
        devices::nvidia_cards_on_bus()
    }

    fn device_files(&self) -> Vec<PathBuf> {
        devices::gpu_files()
    }

    fn scan(&self, request: &ScanRequest) -> GpuScan {
        Ok(read_gpus(request)?)
    }

    fn watch_load(&self, inventory: &Inventory, limit: Duration) -> Option<Box<dyn LoadWatch>> {
        Some(Box::new(NvmlWatch::open(inventory, limit).ok()?))
    }

    fn masks(&self) -> &'static [&'static str] {
        &[mask::CUDA]
    }

    fn visible(&self, view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
        view::visible(view, mask)
    }

    fn why_hidden(&self, view: DeviceView, mask: &Mask) -> String {
        view::why_hidden(view, mask)
    }

    fn repair(&self, _: DeviceView, _: &Mask) -> Option<MaskRepair> {
        None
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

    fn has_started(&self) -> bool {
        cuda::started_with_devices().is_some()
    }

    fn monitor(&self) -> Result<Box<dyn Monitor>, ScanError> {
        Ok(Box::new(Nvml::open(None)?))
    }

    fn answer(&self, env: &Env, question: &str) -> Option<String> {
        if question != gpu::self_test::role(Vendor::Nvidia) {
            return helper::answer(env, question);
        }
        Some(gpu::self_test::answer(|task| {
            // This starts the process again, so the task is read afterwards.
            let alias = AliasFolder::enter(env)?;
            self_test::test(env, alias, &task()?)
        }))
    }

    fn examine(
        &self,
        env: &Env,
        settings: &Settings,
        view: DeviceView,
        mask: &Mask,
    ) -> (Vec<Finding>, Machine) {
        let probe = Probe::new(env, settings);
        let cuda = view.inventory().and_then(|_| probe.helper.cuda_version(view.shim()).ok());
        let machine = Machine { cuda, ..Machine::read(view, mask) };
        (diagnosis::driver::examine(&probe, view, mask, &machine), machine)
    }

    fn examine_program(&self, program: &ProgramFiles, machine: &Machine) -> Vec<Finding> {
        diagnosis::program::examine(program, machine)
    }

    fn reinstall(&self, python: &Path, build: &FrameworkBuild, machine: &Machine) -> String {
        diagnosis::python::reinstall(python, build, machine)
    }
}
