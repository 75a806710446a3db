//! All that is particular to NVIDIA. Its libraries are found and loaded at run time, so one binary
//! serves machines with any driver, or none.
//!
//! | Module | Its job |
//! |---|---|
//! | `stack` | Offer the rest as every vendor does |
//! | `scan` | List the GPUs that a process can open |
//! | `visibility` | Read and write `CUDA_VISIBLE_DEVICES` |
//! | `monitor` | Read the GPUs' load and processes, for a report |
//! | `self_test` | Run a kernel, for `gpurun check` |
//! | `diagnosis` | Say why CUDA does not work, for `gpurun doctor` |
//! | `mps` | Let ranks share a GPU through an MPS daemon |
//! | `shim` | Repair a driver whose libraries do not match its kernel module |
//! | `helper` | Ask the driver in a child process |
//! | `cuda`, `nvml` | Call the driver's two libraries |
//! | `driver` | The driver's versions, files and errors |

pub mod cuda;
pub mod diagnosis;
mod driver;
pub mod helper;
pub mod monitor;
pub mod mps;
mod nvml;
mod scan;
pub mod self_test;
pub mod shim;
mod stack;
mod visibility;

pub use driver::{CudaVersion, DriverError, devices};
pub use scan::{Attempt, Probe, start_nvml};
pub use stack::NvidiaStack;
pub use visibility::{mask, mig};
