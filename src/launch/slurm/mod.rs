//! The Slurm job that we are in, and the srun that starts a step in it.

mod allocation;
pub mod ending;
mod gpus;
pub mod grant;
mod hostlist;
pub mod messages;
mod occupancy;
mod pmi;
mod scontrol;
mod shape;
mod spread;
mod step;
mod users_options;
mod variables;

pub(super) use allocation::Allocation;
pub(super) use gpus::for_mpirun;
pub(super) use pmi::{choose_plugin, plugin};
pub use scontrol::setting;
pub(super) use step::{Step, command};
pub use users_options::working_folder;
pub use variables::{gpus_per_task, most_tasks_on_a_node, restored, step_id, tasks_on_this_node};
