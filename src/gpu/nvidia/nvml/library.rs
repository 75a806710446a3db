//! Loading and starting NVML.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::path::Path;

use nvml_wrapper::error::NvmlError;

use super::LIBRARY;
use crate::gpu::nvidia::driver::{DriverError, StartFailure};

/// An initialised NVML.
pub struct Nvml(ManuallyDrop<nvml_wrapper::Nvml>);

impl Nvml {
    /// Loads the library in `folder`, or else the one that the dynamic loader finds.
    pub fn open(folder: Option<&Path>) -> Result<Nvml, DriverError> {
        let path = folder.map_or(LIBRARY.into(), |folder| folder.join(LIBRARY));
        let failure = |code| DriverError::Start(StartFailure::Nvml(code));
        match nvml_wrapper::Nvml::builder().lib_path(path.as_os_str()).init() {
            Ok(nvml) => Ok(Nvml(ManuallyDrop::new(nvml))),
            Err(NvmlError::LibloadingError(_)) => Err(DriverError::NoLibrary(LIBRARY.into())),
            Err(NvmlError::DriverNotLoaded) => Err(DriverError::NotLoaded),
            Err(NvmlError::LibRmVersionMismatch) => Err(DriverError::Mismatch),
            Err(NvmlError::NoPermission | NvmlError::OperatingSystem) => {
                Err(DriverError::NoPermission)
            }
            Err(NvmlError::UnexpectedVariant(GPU_NOT_FOUND)) => Err(DriverError::NoDevice),
            Err(NvmlError::FailedToLoadSymbol(_)) => Err(failure(FUNCTION_NOT_FOUND)),
            Err(error) => Err(failure(error.into())),
        }
    }

    /// Ends its use, like dropping it, but does not spend time on unloading the library.
    pub fn shut_down(self) {
        let nvml = ManuallyDrop::new(self);
        if let Ok(shutdown) = nvml.lib().nvmlShutdown {
            // SAFETY: it takes no argument, and nothing uses NVML through this value afterwards.
            unsafe { shutdown() };
        }
    }
}

const FUNCTION_NOT_FOUND: u32 = 13;
const GPU_NOT_FOUND: u32 = 28;

impl Deref for Nvml {
    type Target = nvml_wrapper::Nvml;

    fn deref(&self) -> &nvml_wrapper::Nvml {
        &self.0
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        // The wrapper's own drop panics when this symbol is missing.
        if self.lib().nvmlShutdown.is_ok() {
            // SAFETY: this is the only drop, and nothing uses the value after it.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
