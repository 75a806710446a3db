//! The GPUs as CUDA describes them, where NVML fails.

use crate::gpu::Inventory;
use crate::gpu::nvidia::cuda::{CudaDevice, CudaFreeMemory, EXCLUSIVE_MODE, PROHIBITED_MODE};
use crate::gpu::nvidia::driver::{DriverError, module_version};
use crate::node::{ComputeMode, Gpu};
use crate::units::Mib;

pub fn inventory(
    devices: Vec<CudaDevice>,
    free_memory: &[CudaFreeMemory],
    nvml_error: &DriverError,
) -> Inventory {
    let fastest_first = Some(devices.iter().map(|device| device.uuid.clone()).collect());
    let gpu = |CudaDevice { uuid, name, pci, total, capability, mode }| {
        let free =
            free_memory.iter().find(|memory| memory.uuid == uuid).and_then(|memory| memory.free);
        let mode = match mode {
            Some(PROHIBITED_MODE) => ComputeMode::Prohibited,
            Some(EXCLUSIVE_MODE) => ComputeMode::Exclusive,
            _ => ComputeMode::Shared,
        };
        // A GPU that had no room for our context is in use; of the others that is not known.
        let unlisted = if free == Some(Mib(0)) { total } else { Some(Mib(0)) };
        Gpu {
            uuid: Some(uuid),
            name,
            pci,
            total,
            free,
            capability,
            mode,
            unlisted,
            ..Gpu::default()
        }
    };
    let mut gpus: Vec<Gpu> = devices.into_iter().map(gpu).collect();
    gpus.sort_by_key(|gpu| gpu.pci);
    let cause = match nvml_error {
        DriverError::NoLibrary(name) => format!("{name} cannot be loaded"),
        other => other.to_string(),
    };
    let nvml_error = Some(nvml_error.clone());
    let unknown =
        if gpus.iter().any(|gpu| gpu.free.is_some()) { "processes are" } else { "free memory is" };
    let warning =
        format!("NVML fails, so the GPUs are listed by CUDA and their {unknown} unknown: {cause}");
    let driver = module_version();
    Inventory {
        gpus,
        driver,
        fastest_first,
        nvml_error,
        warnings: vec![warning],
        ..Inventory::default()
    }
}
