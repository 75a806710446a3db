//! What a command says for itself about GPUs and threads, and the variables that suit it.
//!
//! A program's own options win over gpurun's variables. `table.rs` holds the knowledge,
//! `openmp.rs` the rules for OpenMP's runtimes, and `workers/` those for PyTorch's launchers.

mod builds;
mod choices;
pub mod jax;
mod mentions;
pub mod openmp;
mod script;
mod table;
pub mod workers;

pub use choices::ThreadChoice;
pub use mentions::Mentions;
pub use script::{Language, is_python, is_wrapper};
pub use workers::Workers;
