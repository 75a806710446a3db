//! Starting NVML while a leader still waits for its followers. That is the slowest of the driver's
//! calls. The GPUs are read only later, so that what they hold is not stale.

use std::sync::Mutex;
use std::thread::{Builder, JoinHandle};

use crate::gpu::nvidia::driver::{self, DriverError};
use crate::gpu::nvidia::nvml::{self, Nvml};
use crate::sys::{Env, loader};

static STARTING: Mutex<Option<JoinHandle<Result<Nvml, DriverError>>>> = Mutex::new(None);

/// Starts NVML on another thread. A library that is missing or unsafe to load is left to the scan.
pub fn start_nvml(env: &Env) {
    let Some(file) = loader::resolve(env, nvml::LIBRARY) else { return };
    if !driver::is_stub(&file)
        && !loader::is_truncated(&file)
        && let Ok(mut starting) = STARTING.lock()
    {
        *starting = Builder::new().spawn(|| Nvml::open(None)).ok();
    }
}

/// Waits for the start, if one was made and nobody has taken it. The caller holds the time limit.
pub fn take() -> Option<Result<Nvml, DriverError>> {
    // Only the command makes one, so a library never waits here for a lock that a fork has left.
    let starting = STARTING.try_lock().ok()?.take()?;
    starting.join().ok()
}
