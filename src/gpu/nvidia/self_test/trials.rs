//! Two small experiments on the driver, for `gpurun-test-gpu`.

use crate::gpu::nvidia::DriverError;
use crate::gpu::nvidia::cuda::Context;
use crate::gpu::nvidia::helper::start_cuda;
use crate::gpu::nvidia::nvml::{self, Nvml};
use crate::node::Ordinal;
use crate::sys::process::Process;
use crate::sys::{Env, list_numbers};
use crate::units::Mib;

/// Tries to take so much memory on device 0, and returns `allocated` or `refused`.
pub fn allocate(env: &Env, size: Mib) -> Result<String, DriverError> {
    let cuda = start_cuda(env)?;
    let context = Context::open(&cuda, Ordinal(0))?;
    let words = (size.0 << 20) as usize / size_of::<u32>();
    Ok(if context.allocate(words).is_ok() { "allocated\n" } else { "refused\n" }.into())
}

/// Says what NVML adds to a process while it is open, and what it leaves behind.
pub fn nvml_footprint() -> Result<String, DriverError> {
    let before = Footprint::now();
    let library = Nvml::open(None)?;
    if let Ok(device) = library.device_by_index(0) {
        nvml::compute_processes(&device);
        nvml::memory(&device);
    }
    let open = Footprint::now().since(&before);
    drop(library);
    Ok(format!("while open: {open}\nafterwards: {}\n", Footprint::now().since(&before)))
}

struct Footprint {
    descriptors: usize,
    threads: usize,
    memory: Mib,
}

impl Footprint {
    fn now() -> Footprint {
        Footprint {
            descriptors: list_numbers("/proc/self/fd").len(),
            threads: list_numbers("/proc/self/task").len(),
            memory: Mib::from_bytes(Process::current().map_or(0, |me| me.resident_bytes())),
        }
    }

    fn since(&self, before: &Footprint) -> String {
        format!(
            "{} descriptors, {} threads, {} MiB",
            self.descriptors.saturating_sub(before.descriptors),
            self.threads.saturating_sub(before.threads),
            self.memory.0.saturating_sub(before.memory.0)
        )
    }
}
