//! The job's MPS daemon, which lets the kernels of ranks that share a GPU run at the same time.

mod choice;
mod client;
mod control;
mod daemon;
mod folder;
mod keeper;
mod kind;
mod running;
mod server;
mod variables;

pub use choice::{
    MpsSource, about_running_daemon, available, is_required, keep_servable, needed, refuse_for,
};
pub use client::{MpsClient, about_limits, bypass};
pub use control::has_client;
pub use daemon::KeeperTask;
pub use folder::sweep;
pub use keeper::{KEEPER, keep};
pub use kind::GpuKind;
pub use running::{Running, folder_of};
pub use variables::{NO_MPS, PIPE_VARIABLE};
