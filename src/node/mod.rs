//! One machine as a plain snapshot: its cores, GPUs and NICs, and how they are connected.
//!
//! `discover` reads the machine that we run on and [`file`] a saved one. What a source does not
//! tell is `None`, never a guess.

pub mod boards;
mod checks;
pub mod favoured;
pub mod file;
mod gpu;
mod ids;
mod inferred;
mod link;
mod lscpu;
mod nic;
mod other_output;
mod paste;
mod rocm_smi;
mod smi;
mod snapshot;
mod text;
mod toml_format;
mod toml_limits;
mod toml_text;
mod vendor;
mod xml;

pub use crate::sys::CpuSet;
pub use gpu::{ComputeMode, Gpu, GpuProcess, Slice};
pub use ids::{DeviceMinor, GpuAddress, GpuIndex, GpuKey, Ordinal, PciAddress, Uuid};
pub use link::{Device, Link, Links, PciRoute};
pub use nic::{Fabric, Nic, subnet_of};
pub use snapshot::{Core, MAX_GPUS, Node, home_node};
pub use vendor::Vendor;
