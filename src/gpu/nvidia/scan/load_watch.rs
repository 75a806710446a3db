//! Reading the load of scanned GPUs again and again. Starting NVML takes far longer than that, and
//! without persistence mode it starts the driver too, so NVML stays open.

use std::sync::Arc;
use std::time::Duration;

use super::describe;
use crate::gpu::helper::within;
use crate::gpu::monitor::LoadWatch;
use crate::gpu::nvidia::DriverError;
use crate::gpu::nvidia::nvml::Nvml;
use crate::gpu::{Inventory, ScanError};
use crate::node::Gpu;

/// An open line to the driver.
pub struct NvmlWatch {
    nvml: Arc<Nvml>,
    limit: Duration,
}

impl NvmlWatch {
    /// Opens the NVML that `inventory` came from. Each call to the driver may take `limit`.
    pub fn open(inventory: &Inventory, limit: Duration) -> Result<NvmlWatch, DriverError> {
        if let Some(error) = &inventory.nvml_error {
            return Err(error.clone());
        }
        let folder = inventory.shim.as_ref().and_then(|shim| Some(shim.nvml_folder()?.to_owned()));
        let nvml = within(limit, move || Nvml::open(folder.as_deref()))??;
        Ok(NvmlWatch { nvml: Arc::new(nvml), limit })
    }
}

impl LoadWatch for NvmlWatch {
    fn update(&self, gpus: &mut Vec<Gpu>) -> Result<(), ScanError> {
        let (nvml, earlier) = (self.nvml.clone(), gpus.clone());
        let read = move |gpu: Gpu| {
            let uuid = gpu.uuid.clone().unwrap_or_default();
            let device = nvml.device_by_uuid(uuid.0).map_err(|_| DriverError::NoDevice)?;
            let answers = |gpu: &Gpu| gpu.free.iter().len() + gpu.busy.iter().len();
            let (before, gpu) = (answers(&gpu), describe::with_load(&device, gpu));
            // A GPU that has fallen off the bus still has its handle.
            if answers(&gpu) < before { Err(DriverError::NoDevice) } else { Ok(gpu) }
        };
        let read_all = move || earlier.into_iter().map(read).collect::<Result<_, DriverError>>();
        *gpus = within(self.limit, read_all).map_err(DriverError::from)??;
        Ok(())
    }
}
