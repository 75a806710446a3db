//! `gpurun -n N PROGRAM`: launching is wrapping. This folder counts the ranks, finds out which MPI
//! the program speaks, and starts the site's own launcher with gpurun in front of the program.

pub mod argv;
mod choose;
mod common_mpi;
mod exports;
pub mod gpu_count;
mod guess;
mod layout;
mod nodes;
mod program;
mod run;
pub mod segments;
mod target;
mod torch;
mod world;

pub use choose::prepare;
pub use program::{FoundProgram, exec_fault, find_program, locate};
pub use run::{run, run_into};
pub use target::{RemoteCount, Target};
pub use world::{check_one_world, launchers_for};
