//! The doctor's findings on NVIDIA's driver, its toolkit, and the programs that use them.

pub mod driver;
mod gpus;
mod nvcc;
pub mod program;
pub mod python;
pub mod toolkit;
