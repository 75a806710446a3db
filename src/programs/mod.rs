//! What a command says for itself about GPUs and threads, and the variables that suit it.
//!
//! A program's own options win over gpurun's variables. `table.rs` holds the knowledge, and
//! `openmp.rs` the rules for OpenMP's runtimes.

mod builds;
mod choices;
mod mentions;
pub mod openmp;
mod script;
mod table;

pub use choices::ThreadChoice;
pub use mentions::Mentions;
pub use script::{Language, is_python};
