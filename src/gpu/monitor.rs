//! Reading GPUs again and again. A figure that the driver does not give is `None`.

use super::error::ScanError;
use crate::node::{Gpu, GpuKey, GpuProcess};
use crate::units::Mib;

/// How the names of the vendors' drivers and runtimes begin.
pub const LIBRARY_PREFIXES: [&str; 8] = [
    "libcuda.",
    "libcudart",
    "libnvidia-",
    "libamdhip64",
    "libhsa-runtime",
    "libze_",
    "libigdrcl",
    "libur_",
];

/// Keeps the load of scanned GPUs up to date, for a job that waits and for the live view.
pub trait LoadWatch: Send {
    /// Reads each GPU's memory, utilisation and processes. After an error, only a new scan can
    /// tell what GPUs there are.
    fn update(&self, gpus: &mut Vec<Gpu>) -> Result<(), ScanError>;
}

/// An open line to the driver, for a report.
pub trait Monitor {
    /// The GPU with this key, if the driver shows it.
    fn gpu(&self, key: &GpuKey) -> Option<Box<dyn MonitoredGpu + '_>>;
}

/// One GPU on that line.
pub trait MonitoredGpu {
    /// What does not change during a run.
    fn limits(&self) -> GpuLimits;

    /// How hard it works.
    fn load(&self) -> LoadReading;

    /// Its PCIe traffic, which may take a while to count.
    fn traffic(&self) -> PcieTraffic {
        PcieTraffic { to_gpu_mbs: None, from_gpu_mbs: None }
    }

    /// Its processes, if the driver lists them.
    fn processes(&self) -> Option<GpuProcesses>;
}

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
