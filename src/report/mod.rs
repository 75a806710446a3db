//! From a run's recordings to what held it back. `docs/reports.md` lists each finding's rule.
//!
//! `folder` finds and reads the recordings. The rest is pure: `figures` sums them up, `gpu_side`
//! and `idleness` hold the rules, and `judge` applies those in order.

mod catalog;
mod figures;
mod folder;
mod gaps;
mod gpu_side;
mod idleness;
mod judge;
mod liveness;
mod loader;
mod memory;
mod pairing;
mod phrases;
mod saved;
mod standstill;
#[cfg(test)]
mod test_run;
mod threads;

pub use figures::{GpuFigures, RankFigures, RunFigures, RunState};
pub use folder::{REPORT_JSON, RecordedRun, leads};
pub use judge::RunReport;
pub use liveness::mark_running;
pub use saved::is_recording;
pub use threads::RunThreads;
