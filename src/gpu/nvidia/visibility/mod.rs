//! Which GPUs CUDA shows to a process, and the `CUDA_VISIBLE_DEVICES` that shows a rank its own.

pub mod exposure;
pub mod mask;
pub mod mig;
pub mod view;
