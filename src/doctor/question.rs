//! What the doctor is asked.

use std::path::PathBuf;

use crate::gpu::nvidia::CudaVersion;
use crate::options::Settings;
use crate::site::Identity;
use crate::sys::Env;

/// What the user asked about.
pub struct Question<'a> {
    /// The calling process's environment.
    pub env: &'a Env,
    /// Its place in its job.
    pub identity: &'a Identity,
    /// How to ask the driver.
    pub settings: Settings,
    /// The program to examine.
    pub program: Option<PathBuf>,
    /// The CUDA version that the code needs.
    pub cuda: Option<CudaVersion>,
    /// How many ranks are to run on this node.
    pub ranks: Option<usize>,
}
