//! Reading GPUs again and again, for a report or a job that waits.

use std::sync::Arc;
use std::time::Duration;

use super::load::{AmdGpu, share_main_memory};
use super::scan;
use crate::gpu::ScanError;
use crate::gpu::error::DeviceTrouble;
use crate::gpu::helper::within;
use crate::gpu::monitor::{GpuLimits, GpuProcesses, LoadReading, LoadWatch, Monitor, MonitoredGpu};
use crate::node::{Gpu, GpuKey, Vendor};
use crate::sys::{list_dir, read_number};
use crate::units::Mib;

/// The GPUs that this process can open.
pub struct AmdMonitor(Vec<AmdGpu>);

impl AmdMonitor {
    pub fn open() -> Result<AmdMonitor, DeviceTrouble> {
        Ok(AmdMonitor(scan::find()?))
    }

    fn find(&self, key: &GpuKey) -> Option<&AmdGpu> {
        self.0.iter().find(|gpu| gpu.gpu.key().as_ref() == Some(key))
    }

    /// `None` if the GPU has gone.
    fn refreshed(&self, earlier: Gpu) -> Option<Gpu> {
        let gpu = self.find(&earlier.key()?).filter(|gpu| gpu.card.exists())?;
        let Gpu { free, busy, processes, unlisted, .. } = gpu.read();
        Some(Gpu { free, busy, processes, unlisted, ..earlier })
    }
}

/// A monitor whose readings have a time limit.
pub struct AmdWatch {
    pub monitor: Arc<AmdMonitor>,
    pub limit: Duration,
}

impl LoadWatch for AmdWatch {
    fn update(&self, gpus: &mut Vec<Gpu>) -> Result<(), ScanError> {
        let (monitor, earlier) = (self.monitor.clone(), gpus.clone());
        let read = move || earlier.into_iter().map(|gpu| monitor.refreshed(gpu)).collect();
        let now: Option<Vec<Gpu>> =
            within(self.limit, read).map_err(|error| DeviceTrouble::from(error).of(Vendor::Amd))?;
        *gpus = now.ok_or(DeviceTrouble::NoDevice.of(Vendor::Amd))?;
        share_main_memory(gpus);
        Ok(())
    }
}

impl Monitor for AmdMonitor {
    fn gpu(&self, key: &GpuKey) -> Option<Box<dyn MonitoredGpu + '_>> {
        Some(Box::new(self.find(key)?.clone()))
    }
}

impl AmdGpu {
    /// A sensor of the card that counts in millionths or in millions.
    fn sensor(&self, name: &str) -> Option<f64> {
        if self.is_asleep() {
            return None;
        }
        let folder = list_dir(self.card.join("hwmon")).pop()?;
        read_number(folder.join(name)).map(|value: f64| value / 1e6)
    }
}

impl MonitoredGpu for AmdGpu {
    fn limits(&self) -> GpuLimits {
        let (power_w, clock_mhz) = (self.sensor("power1_cap"), self.kfd.top_clock_mhz());
        GpuLimits { link_mbs: None, power_w, clock_mhz }
    }

    fn load(&self) -> LoadReading {
        let unused = self.unused_memory(self.kfd.processes().as_deref());
        LoadReading {
            busy: self.busy().map(f64::from),
            used_memory: self.gpu.total.zip(unused).map(|(total, unused)| Mib(total.0 - unused.0)),
            power_w: self.sensor("power1_average").or_else(|| self.sensor("power1_input")),
            clock_mhz: self.sensor("freq1_input"),
            throttled_by: None,
            is_lost: !self.card.exists(),
        }
    }

    fn processes(&self) -> Option<GpuProcesses> {
        Some(GpuProcesses { computing: self.kfd.processes()?, drawing: Vec::new() })
    }
}
