//! The CUDA driver API. Only helper processes load it.

mod alias;
mod context;
mod library;
mod started;

pub use alias::AliasFolder;
pub use context::{Buffer, Context, CudaFreeMemory, Kernel, free_memory_of_each};
pub use library::{Cuda, CudaDevice, EXCLUSIVE_MODE, LIBRARY, PROHIBITED_MODE};
pub use started::started_with_devices;
