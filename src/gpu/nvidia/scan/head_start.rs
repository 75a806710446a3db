//! Starting NVML while a leader still waits for its followers. That is the slowest of the driver's
//! calls. The GPUs are read only later, so that what they hold is not stale.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use super::describe::{self, Extras};
use crate::gpu::Inventory;
use crate::gpu::helper::DriverThread;
use crate::gpu::nvidia::driver::{self, DriverError};
use crate::gpu::nvidia::nvml::{self, Nvml};
use crate::gpu::nvidia::shim::CudaFile;
use crate::sys::{Env, loader};

static STARTED: Mutex<Option<HeadStart>> = Mutex::new(None);

/// A thread that starts NVML, and then waits to be told what to read.
pub struct HeadStart {
    thread: DriverThread<Result<Inventory, DriverError>>,
    wanted: mpsc::Sender<Extras>,
    /// Found meanwhile, since a long search path on a network file system takes time too.
    pub cuda: Option<CudaFile>,
}

/// Starts NVML on another thread. A library that is missing or unsafe to load is left to the scan.
pub fn start_nvml(env: &Env) {
    let Some(file) = loader::resolve(env, nvml::LIBRARY) else { return };
    if driver::is_stub(&file) || loader::is_truncated(&file) {
        return;
    }
    let (wanted, told) = mpsc::channel();
    let thread = DriverThread::start(move || {
        let nvml = Nvml::open(None)?;
        let inventory = describe::read(&nvml, told.recv().unwrap_or_default())?;
        nvml.shut_down();
        Ok(inventory)
    });
    if let (Ok(thread), Ok(mut started)) = (thread, STARTED.lock()) {
        *started = Some(HeadStart { thread, wanted, cuda: CudaFile::find(env) });
    }
}

impl HeadStart {
    /// The one that was made, if nobody has taken it.
    pub fn take() -> Option<HeadStart> {
        // Only the command makes one, so a library never waits here for a lock that a fork has left.
        STARTED.try_lock().ok()?.take()
    }

    /// Reads the GPUs. `limit` also covers what is left of NVML's start.
    pub fn read(self, extras: Extras, limit: Duration) -> Result<Inventory, DriverError> {
        // Nobody listens if the start has failed, and the result says why.
        let _ = self.wanted.send(extras);
        self.thread.finish(limit)?
    }
}
