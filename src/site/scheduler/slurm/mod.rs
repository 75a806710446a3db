//! Slurm as a scheduler: the job that we are in, and what it was granted.

pub mod allocation;
mod grant;
mod hostlist;
pub mod scontrol;
pub mod variables;

pub use allocation::Allocation;
pub use grant::SCHEDULER;
pub use variables::{STEP_VARIABLES, restored, step_id, tasks_on_this_node};
