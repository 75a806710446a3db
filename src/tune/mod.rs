//! `gpurun tune`: run a program under each of some settings, and rank them.

mod candidate;
mod gpus;
mod grid;
mod metric;
mod pattern;
mod process;
mod program;
mod ranking;
mod runner;
mod sieve;
mod statistics;
mod sweep;
mod trial;

pub use candidate::Candidate;
pub use gpus::UsedGpus;
pub use grid::{option_axis, settings};
pub use metric::Metric;
pub use pattern::FigurePattern;
pub use process::log_in;
pub use program::TunedFiles;
pub use ranking::{Ranked, Ranking, Standing};
pub use runner::{Progress, run};
pub use statistics::Summary;
pub use sweep::{Cut, ProgramChange, Sweep};
pub use trial::Trial;
