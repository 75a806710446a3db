//! gpurun gives each rank of a job the right GPU and the cores next to it, under any launcher.
//!
//! ```no_run
//! let device = gpurun::attach()?.device; // for cudaSetDevice
//! # Ok::<(), gpurun::Fault>(())
//! ```
//!
//! What is documented here stays compatible. The hidden modules are the command's own, public
//! for its tests and benchmarks; `docs/architecture.md` has their map.

mod api;
mod broker;
mod check;
#[doc(hidden)]
pub mod cli;
mod discover;
mod doctor;
mod fault;
mod finding;
mod gpu;
mod launch;
#[doc(hidden)]
pub mod node;
#[doc(hidden)]
pub mod plan;
mod programs;
mod rank;
mod report;
mod sample;
mod site;
#[doc(hidden)]
pub mod sys;
mod tune;
#[doc(hidden)]
pub mod units;

pub use api::{Attach, GpuInfo, Placement, attach, ensure_cuda, gpus};
pub use fault::{Fault, FaultKind};
pub use sys::CpuSet;
