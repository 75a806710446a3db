//! What a monitor reads from one GPU. A figure that the driver does not give is `None`.

use crate::node::GpuProcess;
use crate::units::Mib;

/// What does not change during a run.
pub struct GpuLimits {
    /// What its PCIe link can carry in each direction, in MB/s.
    pub link_mbs: Option<f64>,
    pub power_w: Option<f64>,
    pub clock_mhz: Option<f64>,
}

/// How hard it works at one moment.
pub struct LoadReading {
    /// The percentage of time in which a kernel was running.
    pub busy: Option<f64>,
    pub used_memory: Option<Mib>,
    pub power_w: Option<f64>,
    pub clock_mhz: Option<f64>,
    /// What holds its clock down, such as `heat`.
    pub throttled_by: Option<Vec<&'static str>>,
    /// Whether it has fallen off the bus.
    pub is_lost: bool,
}

/// What passes over its PCIe link, in MB/s.
pub struct PcieTraffic {
    pub to_gpu_mbs: Option<f64>,
    pub from_gpu_mbs: Option<f64>,
}

/// The processes that have a context on it.
pub struct GpuProcesses {
    pub computing: Vec<GpuProcess>,
    pub drawing: Vec<GpuProcess>,
}
