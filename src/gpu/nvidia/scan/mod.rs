//! Listing the GPUs that a process can open.

mod describe;
mod inventory;
mod probe;
mod read;

pub use inventory::{GpuScan, Inventory, MpsCaveat};
pub use probe::{Attempt, Probe};
pub use read::{Purpose, read_gpus};
