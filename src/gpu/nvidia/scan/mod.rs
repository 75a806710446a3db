//! Listing the GPUs that a process can open.

mod describe;
mod from_cuda;
mod head_start;
mod load_watch;
mod probe;
mod read;

pub use head_start::start_nvml;
pub use load_watch::NvmlWatch;
pub use probe::{Attempt, Probe};
pub use read::read_gpus;
