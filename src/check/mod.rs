//! The compute test: proof that a rank's GPU is the planned one and computes correctly.
//!
//! It runs in a child process with the rank's final environment and binding, so that it can be
//! timed out, may crash, and leaves no context behind for the program.

mod compute;
mod review;
mod stream;
pub mod trials;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::gpu::nvidia::helper::Helper;
use crate::gpu::nvidia::{DriverError, cuda};
use crate::node::{Ordinal, Uuid};
use crate::protocol::PlacedGpu;
use crate::sys::elf::Linking;
use crate::sys::{CpuSet, Env, loader};

pub use compute::perform;
pub use review::{Review, review};
pub use stream::small_kernels;

/// What the child is to test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The number by which the program will ask for the GPU.
    pub ordinal: Ordinal,
    /// The GPU that it should get.
    pub uuid: Uuid,
    /// Makes the data differ from rank to rank.
    pub seed: u32,
    /// Whether it must turn out to be an MPS client.
    pub mps: bool,
    /// The program, whose own search paths may lead to another `libcuda`.
    pub program: Option<OsString>,
    /// How long the test may take.
    pub limit: Duration,
}

/// The figures of a test that passed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    /// The kernel's time.
    pub kernel_ms: f64,
    /// Bandwidth from pinned host memory, in GB/s.
    pub to_device_gbs: f64,
    /// Bandwidth to pinned host memory, in GB/s.
    pub to_host_gbs: f64,
}

/// One rank's test of one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The node.
    pub host: String,
    /// The rank in the job.
    pub rank: usize,
    /// Its CPUs.
    pub cpus: CpuSet,
    /// The GPU; none if the rank has none.
    pub gpu: Option<PlacedGpu>,
    /// The figures, or what went wrong.
    pub outcome: Result<Measured, String>,
}

impl Task {
    /// Runs the test in a child, to which `prepare` gives the rank's environment.
    pub fn run(&self, env: &Env, prepare: impl FnOnce(&mut Command)) -> Result<Measured, String> {
        let input = serde_json::to_string(self).map_err(|error| error.to_string())?;
        Helper { env: env.clone(), limit: self.limit }.ask("check", &input, prepare).map_err(
            |error| match error {
                DriverError::TimedOut(limit) => {
                    format!("the test hung, and was ended after {limit:?} (--driver-timeout)")
                }
                other => other.to_string(),
            },
        )
    }

    /// The folder from which the program would load `libcuda`, where its own paths decide that.
    fn library_folder(&self, env: &Env) -> Option<PathBuf> {
        let Linking { rpath, runpath, .. } = Linking::read(Path::new(self.program.as_ref()?))?;
        let folders = [rpath, env.search_path("LD_LIBRARY_PATH"), runpath].concat();
        // A library that is preloaded outranks them all, and is found by its soname.
        let preloaded = env.text("LD_PRELOAD").is_some_and(|list| list.contains("libcuda.so"));
        folders
            .into_iter()
            .find(|folder| loader::is_loadable(&folder.join(cuda::LIBRARY)))
            .filter(|_| !preloaded)
    }
}
