//! Which GPUs CUDA shows to a process, and the `CUDA_VISIBLE_DEVICES` that shows a rank its own.

mod exposure;
pub mod mask;
pub mod mig;
mod view;

pub use exposure::Exposure;
pub use mask::Mask;
pub use view::{DeviceView, NoGpu, Suspicion};
