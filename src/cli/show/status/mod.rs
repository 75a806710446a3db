//! `gpurun status`: each GPU's memory and load, the jobs on the GPUs, and the jobs that wait.

mod document;
mod look;
mod tables;

pub use document::{
    ClaimStatus, GpuStatus, JobStatus, ProcessStatus, StatusDocument, WaiterStatus,
};
pub use look::Look;
