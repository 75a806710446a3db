//! Launchers that gpurun goes in front of: torchrun, `accelerate launch` and deepspeed.
//!
//! To gpurun such a launcher is one rank with several GPUs. The processes that it starts are its
//! workers. They all get its mask, and each takes the GPU at its `LOCAL_RANK`.

mod accelerate;
mod arguments;
mod deepspeed;
mod find;
mod team;
mod torchrun;

pub use deepspeed::adjusted;
pub use find::is_launcher;
pub use team::{WorkerCount, Workers};
