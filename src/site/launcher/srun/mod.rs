//! Slurm's srun.

mod ending;
mod farm;
mod gpus;
mod messages;
mod occupancy;
mod pmi;
mod shape;
mod spread;
mod step;
mod task;
mod users_options;
mod watch;

pub use farm::{
    TASK_HOSTS, chooses_nodes, node_name, require_no_task, says_job_is_over, task_hosts,
};
pub use gpus::for_mpirun;
pub use pmi::{choose_plugin, plugin};
pub use shape::Shape;
pub use spread::{NodeCapacity, spread};
pub use step::launch;
pub use task::{COMMAND, LAUNCHER};
pub use users_options::{names_any, working_folder};
pub use watch::{RunningJob, WatchStep};
