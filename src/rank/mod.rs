//! What every rank does, whether the command wraps it or it calls the library.
//!
//! `life_cycle.rs` has the steps that both share: take an outer gpurun's placement or ask for one,
//! and apply it. `command.rs` goes on from there to test the GPU, and `program.rs` becomes the program.

mod ask;
mod check;
mod command;
mod environment;
mod life_cycle;
mod output;
mod placeholders;
mod program;
mod supervise;
mod variables;
mod workers;

pub use command::{Outcome, RankCommand, fail_together, run};
pub use environment::restore_environment;
pub use life_cycle::{Placed, place};
pub use program::RankProgram;
pub use variables::{DEVICE_VARIABLE, is_placed_program};
