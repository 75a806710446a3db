//! The job's MPS daemon, which lets the kernels of ranks that share a GPU run at the same time.

mod choice;
mod client;
mod control;
mod daemon;
mod folder;
mod keeper;
mod running;
mod server;

pub use choice::{MpsSource, about_running_daemon, available, keep_servable, needed};
pub use client::{MpsClient, about_limits, bypass};
pub use control::{CONTROL, has_client, thread_ceiling};
pub use folder::sweep;
pub use keeper::{KEEPER, KeeperTask, keep};
pub use running::Running;

use crate::node::{Gpu, GpuIndex, Node};

/// The variable that caps a client's share of the GPU's threads. For a daemon it caps every client's.
pub const THREADS_VARIABLE: &str = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
/// The same for memory.
pub const MEMORY_VARIABLE: &str = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT";
/// Chooses the third protocol, which has other commands.
pub const PROTOCOL_VARIABLE: &str = "CUDA_MPS_PROTOCOL_VERSION";

/// GPUs can share a daemon only if they are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Whole GPUs older than Volta.
    BeforeVolta,
    /// Other whole GPUs.
    Whole,
    /// One MIG slice.
    Slice(GpuIndex),
}

impl Kind {
    /// The kind of one of a node's GPUs.
    pub fn of(node: &Node, index: GpuIndex) -> Kind {
        let gpu = node.gpu(index);
        if gpu.slice.is_some() {
            Kind::Slice(index)
        } else if is_before_volta(gpu) {
            Kind::BeforeVolta
        } else {
            Kind::Whole
        }
    }
}

fn is_before_volta(gpu: &Gpu) -> bool {
    gpu.capability.is_some_and(|(major, _)| major < 7)
}

/// How many clients one GPU takes under a driver.
pub fn client_limit(gpu: &Gpu, driver: Option<&str>) -> usize {
    if is_before_volta(gpu) {
        16
    } else if driver.and_then(crate::gpu::nvidia::branch) >= Some(590) {
        60
    } else {
        48
    }
}
