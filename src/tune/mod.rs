//! `gpurun tune`: run a program under each of some settings, and rank them.

mod candidate;
mod grid;
mod metric;
mod pattern;
mod process;
mod ranking;
mod sieve;
mod statistics;
mod sweep;
mod trial;

pub use candidate::Candidate;
pub use grid::settings;
pub use metric::Metric;
pub use pattern::FigurePattern;
pub use process::log_in;
pub use ranking::{Ranked, Ranking, Standing};
pub use statistics::Summary;
pub use sweep::{Cut, Progress, Sweep};
pub use trial::Trial;
