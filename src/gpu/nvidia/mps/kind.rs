//! Which GPUs one daemon can serve together, and how many clients each takes.

use crate::gpu::nvidia::driver::branch;
use crate::node::{Gpu, GpuIndex, Node};

/// GPUs can share a daemon only if they are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuKind {
    /// Whole GPUs older than Volta.
    BeforeVolta,
    /// Other whole GPUs.
    Whole,
    /// One MIG slice.
    Slice(GpuIndex),
}

impl GpuKind {
    /// The kind of one of a node's GPUs.
    pub fn of(node: &Node, index: GpuIndex) -> GpuKind {
        let gpu = node.gpu(index);
        if gpu.slice.is_some() {
            GpuKind::Slice(index)
        } else if is_before_volta(gpu) {
            GpuKind::BeforeVolta
        } else {
            GpuKind::Whole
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
    } else if driver.and_then(branch) >= Some(590) {
        60
    } else {
        48
    }
}
