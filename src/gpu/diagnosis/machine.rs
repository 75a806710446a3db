//! What the later examinations need to know of the driver.

use crate::finding::{Finding, Severity};
use crate::gpu::nvidia::CudaVersion;
use crate::gpu::{DeviceView, Mask};
use crate::node::{Gpu, Vendor};

/// The driver and its GPUs, as far as they work.
#[derive(Default)]
pub struct Machine {
    /// Whose they are.
    pub vendor: Vendor,
    /// The GPUs that this process can use.
    pub gpus: Vec<Gpu>,
    /// The driver's version.
    pub(in crate::gpu) driver: Option<String>,
    /// The newest CUDA that it runs.
    pub(in crate::gpu) cuda: Option<CudaVersion>,
}

impl Machine {
    /// The machine as a process with this mask sees it.
    pub fn read(view: DeviceView, mask: &Mask) -> Machine {
        Machine {
            vendor: view.vendor,
            gpus: view.visible(mask).iter().map(|&gpu| view.node.gpu(gpu).clone()).collect(),
            driver: view.driver().map(String::from),
            cuda: None,
        }
    }

    /// The compute capability of the first GPU that tells it.
    pub(in crate::gpu) fn capability(&self) -> Option<(u32, u32)> {
        self.gpus.iter().find_map(|gpu| gpu.capability)
    }

    /// A finding if `what`, built for CUDA `version`, is of a later major version than the driver runs.
    pub(in crate::gpu) fn too_old_for(
        &self,
        id: &'static str,
        what: &str,
        version: CudaVersion,
    ) -> Option<Finding> {
        let limit = self.cuda.filter(|limit| limit.major < version.major)?;
        let title = format!(
            "{what} is for CUDA {version}, and the driver runs CUDA {} at most",
            limit.major
        );
        let driver = self.driver.as_deref().unwrap_or("?");
        Some(Severity::Fault.of(id, title).seen(format!("driver {driver} supports CUDA {limit}")))
    }
}
