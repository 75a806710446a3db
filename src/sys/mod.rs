//! What gpurun needs from Linux: CPU lists and binding, `/proc`, signals, and helper commands
//! that run under a time limit. Nothing here knows about GPUs or ranks.

pub mod affinity;
pub mod command;
pub mod descendants;
pub mod elf;
mod env;
pub mod exec;
mod files;
mod hash;
mod id_set;
pub mod inheritance;
pub mod interrupt;
pub mod label;
pub mod libraries;
pub mod loader;
mod own_file;
pub mod port;
pub mod process;
pub mod quota;
pub mod relay;
pub mod sidecar;
pub mod signals;
pub mod socket;
mod users;

pub use env::Env;
pub use files::{
    file_name, list_dir, list_numbers, read_number, read_value, reason, remove_abandoned,
    replace_file, replace_file_with,
};
pub use hash::stable_hash;
pub use id_set::{CpuSet, IdSet, IdSetError, MAX_CPUS};
pub use own_file::{OWN_EXECUTABLE, own_path, restart_path};
pub use socket::random_name;
pub use users::{group_name, host_name, uid, user_name, without_domain};
