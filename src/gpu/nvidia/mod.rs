//! NVIDIA's driver libraries, found and loaded at run time: NVML for what the GPUs are and hold,
//! CUDA for what a program will see. One binary serves machines with any driver, or none.

mod alias;
pub mod context;
pub mod cuda;
mod describe;
pub mod devices;
mod error;
mod exposure;
mod failure;
pub mod helper;
mod inventory;
pub mod loader;
pub mod mask;
pub mod mig;
pub mod mps;
pub mod nvml;
mod probe;
mod scan;
pub mod shim;
mod version;
mod view;

use std::sync::mpsc;
use std::time::Duration;

pub use alias::AliasFolder;
pub use error::{CONTROL_FILE, DriverError, MAKE_DEVICE_FILES, REINSTALL, START_CONTAINER};
pub use exposure::Exposure;
pub use failure::StartFailure;
pub use inventory::{Inventory, MpsCaveat};
pub use mask::Mask;
pub use nvml::Health;
pub use probe::{Attempt, Probe};
pub use scan::{GpuScan, Purpose, read_gpus};
pub use version::{CudaVersion, branch, module_version};
pub use view::{DeviceView, NoGpu, Suspicion};

/// Runs driver calls on a thread of their own, which is abandoned if they hang.
pub fn within<T: Send + 'static>(
    limit: Duration,
    calls: impl FnOnce() -> Result<T, DriverError> + Send + 'static,
) -> Result<T, DriverError> {
    let (sender, receiver) = mpsc::channel();
    let thread = std::thread::Builder::new()
        .spawn(move || sender.send(calls()).is_ok())
        .map_err(|error| DriverError::Other(format!("cannot start a thread: {error}")))?;
    match receiver.recv_timeout(limit) {
        Ok(result) => {
            // Joined, so that the caller is single-threaded again.
            let _ = thread.join();
            result
        }
        Err(mpsc::RecvTimeoutError::Timeout) => Err(DriverError::TimedOut(limit)),
        Err(_) => Err(DriverError::Other("the NVIDIA library gave an impossible answer".into())),
    }
}
