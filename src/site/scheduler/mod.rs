//! Schedulers: what the job was given.

mod interface;
pub mod slurm;
mod table;

pub use interface::{GpuAccess, GpuCounts, Grant, TaskShape};
pub use table::{grant, task_shape};
