//! The software that a site runs jobs with, as three separate ideas: a scheduler gives a job its
//! resources, a launcher starts its ranks, and an MPI library joins them into one world.

pub mod hosts;
mod identity;
mod job;
pub mod launcher;
pub mod mpi;
pub mod network;
pub mod scheduler;
pub mod start;
pub mod torch;

pub use identity::Identity;
pub use job::Job;
