//! Running a kernel on a GPU: the test behind `gpurun check`, and the experiments of `gpurun-test-gpu`.

mod compute;
mod stream;
mod trials;

pub use compute::test;
pub use stream::small_kernels;
pub use trials::{allocate, nvml_footprint};
