//! Watching a job that is already running, whoever started it: `gpurun report --pid` and `--job`.
//!
//! The command starts one observer on each node, as its own child or as a Slurm step. An observer
//! finds the ranks, samples them, and prints its recording. It only reads: it sends no signal,
//! opens no GPU context and changes no binding. The command joins the recordings and saves them,
//! so the nodes need no shared folder.

mod gather;
mod given;
mod merge;
mod observer;
mod search;
mod slots;
mod target;
mod wire;

pub use gather::{Gathered, WatchProgress, gather};
pub use merge::{merge, save};
pub use observer::observe;
pub use target::WatchTarget;
pub use wire::OBSERVER;
