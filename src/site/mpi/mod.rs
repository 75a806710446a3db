//! MPI libraries: how to tell them apart, and what each needs from a launcher.

pub mod cray;
mod flavour;
pub mod intel;
mod library;
mod linked;
pub mod mpich;
mod mvapich;
pub mod open_mpi;
mod table;

pub use flavour::{Flavour, Guess};
pub use library::{MpiFamily, MpiLibrary};
pub use linked::Mpi;
pub use table::relative_in;
