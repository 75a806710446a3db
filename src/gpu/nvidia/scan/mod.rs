//! Listing the GPUs that a process can open.

mod describe;
mod inventory;
mod load_watch;
mod probe;
mod read;

pub use inventory::{GpuScan, Inventory, MpsCaveat};
pub use load_watch::LoadWatch;
pub use probe::{Attempt, Probe};
pub use read::{Purpose, read_gpus};
