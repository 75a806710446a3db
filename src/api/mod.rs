//! The per-rank call, for programs that ask for their GPU themselves.
//!
//! Under gpurun it returns the placement already made, or a worker's part of it. Otherwise it meets
//! the node's other ranks and makes one. It never prints and never ends the job.
//! `call.rs` has the steps of a call, and `source.rs` decides where its answer comes from.
//! `c.rs` is the C interface, on which `gpurun.f90` and `python/` are built.

mod attach;
mod attached;
mod binding;
mod c;
mod call;
#[cfg(feature = "mpi")]
mod communicator;
mod files;
mod gpus;
mod openmp;
mod options;
mod own_plan;
mod placement;
mod record;
mod set_mask;
mod shared_gpus;
mod source;
mod state;
mod wording;
mod worker;

pub use attach::{Attach, attach};
pub use gpus::{GpuInfo, ensure_cuda, gpus};
pub use placement::Placement;
