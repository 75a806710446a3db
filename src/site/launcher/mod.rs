//! Launchers.

pub mod local;
pub mod mpirun;
pub mod search_paths;
pub mod srun;
