//! Schedulers.

pub mod slurm;
