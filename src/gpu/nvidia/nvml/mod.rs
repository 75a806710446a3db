//! NVML, which tells what the GPUs are and what they hold.

mod library;
mod queries;

pub use library::Nvml;
pub use queries::{
    compute_processes, ends_at_switch, graphics_processes, health, memory, mig_instances,
    switch_links,
};

/// The library's soname.
pub const LIBRARY: &str = "libnvidia-ml.so.1";
