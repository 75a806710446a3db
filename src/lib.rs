//! gpurun gives each rank of a job the right GPU and the cores next to it, under any launcher.
//!
//! ```no_run
//! let device = gpurun::attach()?.device; // for cudaSetDevice
//! # Ok::<(), gpurun::Fault>(())
//! ```
//!
//! What is documented here stays compatible. `docs/architecture.md` has a map of the rest.

#![warn(clippy::disallowed_methods)]

mod api;
mod broker;
mod check;
mod cli;
mod config;
mod container;
mod discover;
mod doctor;
mod farm;
mod fault;
mod finding;
mod gpu;
#[doc(hidden)]
pub mod internal;
mod launch;
mod leader;
mod node;
mod options;
mod plan;
mod programs;
mod protocol;
mod rank;
mod report;
mod runs;
mod sample;
mod site;
mod sys;
mod tune;
mod units;

pub use api::{Attach, GpuInfo, Placement, attach, ensure_cuda, gpus};
pub use fault::{Fault, FaultKind};
pub use sys::CpuSet;
