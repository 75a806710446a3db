//! Slurm as a scheduler: the job that we are in, and what it was granted.

pub mod allocation;
pub mod grant;
mod hostlist;
pub mod scontrol;
pub mod variables;

pub use allocation::Allocation;
pub use scontrol::setting;
pub use variables::{gpus_per_task, most_tasks_on_a_node, restored, step_id, tasks_on_this_node};
