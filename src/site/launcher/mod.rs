//! Launchers: how each tells a rank who it is, and how gpurun starts it and aborts its job.

mod deepspeed;
pub mod flux;
pub mod hydra;
mod interface;
mod jsrun;
pub mod local;
pub mod mpirun;
pub mod mpirun_args;
mod mvapich;
pub mod open_mpi;
mod pals;
mod pmi;
pub mod search_paths;
pub mod srun;
mod table;
pub mod torchrun;

pub use interface::{Abort, Launcher, Lineage, Visibility};
pub use table::{LAUNCHERS, carried_variables, has_rank_variable, starts_ranks};
