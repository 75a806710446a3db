//! What is particular to a GPU vendor, one folder for each, and the plain data that they fill in.
//!
//! The rest of gpurun takes what every vendor must offer from here, under the names below. It names
//! `nvidia` only for what no other vendor has: MPS, the shim, MIG and CUDA's helper process.

pub mod nvidia;
pub mod readings;
pub mod self_test;

// Scan the GPUs.
pub use nvidia::{GpuScan, Health, Inventory, LoadWatch, Probe, Purpose, devices, read_gpus};
// Read a mask.
pub use nvidia::{DeviceView, Mask, NoGpu, Suspicion, mask};
// Write a mask.
pub use nvidia::Exposure;
// Watch a run, test a GPU, and explain a fault.
pub use nvidia::{diagnosis, monitor, self_test::run as run_self_test};
