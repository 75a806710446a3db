//! GPUs and their vendors' software. Each vendor has a folder that implements [`stack::GpuStack`],
//! and the other files are what they share.
//!
//! The rest of gpurun names no vendor's folder, except `nvidia` for what no other vendor has: MPS,
//! the shim, MIG and CUDA's version.

mod amd;
pub mod device_files;
pub mod diagnosis;
mod error;
mod exposure;
mod health;
pub mod helper;
mod intel;
mod inventory;
pub mod mask;
pub mod monitor;
pub mod nvidia;
mod runtime;
pub mod self_test;
mod stack;
#[cfg(test)]
mod test_node;
mod vendors;
mod view;
mod visibility;

pub use error::{NoGpu, ScanError, Suspicion};
pub use exposure::{Exposure, ExposureRequest, OwnGpu};
pub use health::Health;
pub use inventory::{GpuScan, Inventory, Purpose, ScanNeeds};
pub use mask::Mask;
pub use vendors::{
    VENDOR_VARIABLE, answer, chosen_vendor, likely_vendor, read_gpus, stack, start_driver,
    vendor_of_saved,
};
pub use view::DeviceView;
pub use visibility::named_gpus;
