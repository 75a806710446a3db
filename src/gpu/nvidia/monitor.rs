//! Reading GPUs while a job runs. Any call may hang.

use nvml_wrapper::Device;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, PcieUtilCounter};
use nvml_wrapper::error::NvmlError;

use super::nvml::{self, Nvml};
use crate::gpu::monitor::{
    GpuLimits, GpuProcesses, LoadReading, Monitor, MonitoredGpu, PcieTraffic,
};
use crate::node::GpuKey;

/// The MPS server's name in `/proc`, which cuts `nvidia-cuda-mps-server` short.
pub const MPS_SERVER_NAME: &str = "nvidia-cuda-mps";

/// What one PCIe lane carries in each generation, in MB/s.
const LANE_MBS: [f64; 7] = [250.0, 500.0, 985.0, 1969.0, 3938.0, 7563.0, 15125.0];

const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "its power limit"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "the power supply"),
    (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
];

impl Monitor for Nvml {
    fn gpu(&self, key: &GpuKey) -> Option<Box<dyn MonitoredGpu + '_>> {
        Some(Box::new(NvmlGpu(self.device_by_uuid(key.to_string()).ok()?)))
    }
}

struct NvmlGpu<'a>(Device<'a>);

impl MonitoredGpu for NvmlGpu<'_> {
    fn limits(&self) -> GpuLimits {
        let generation = self.0.max_pcie_link_gen().ok();
        let lane_mbs =
            generation.and_then(|number| LANE_MBS.get((number as usize).checked_sub(1)?));
        let lanes = self.0.current_pcie_link_width().ok();
        GpuLimits {
            link_mbs: lane_mbs.zip(lanes).map(|(each, lanes)| each * f64::from(lanes)),
            power_w: thousandths(self.0.enforced_power_limit()),
            clock_mhz: self.0.max_clock_info(Clock::SM).ok().map(f64::from),
        }
    }

    fn load(&self) -> LoadReading {
        let used_memory = nvml::memory(&self.0).map(|memory| memory.used);
        let power_w = thousandths(self.0.power_usage());
        let clock_mhz = self.0.clock_info(Clock::SM).ok().map(f64::from);
        let throttled_by = self.0.current_throttle_reasons().ok().map(throttle_causes);
        let rates = self.0.utilization_rates();
        // This call tells of a lost GPU as well as any.
        let is_lost = matches!(rates, Err(NvmlError::GpuLost));
        let busy = rates.ok().map(|rates| f64::from(rates.gpu));
        LoadReading { busy, used_memory, power_w, clock_mhz, throttled_by, is_lost }
    }

    /// The driver counts for 20 ms in each direction.
    fn traffic(&self) -> PcieTraffic {
        PcieTraffic {
            to_gpu_mbs: thousandths(self.0.pcie_throughput(PcieUtilCounter::Receive)),
            from_gpu_mbs: thousandths(self.0.pcie_throughput(PcieUtilCounter::Send)),
        }
    }

    fn processes(&self) -> Option<GpuProcesses> {
        Some(GpuProcesses {
            computing: nvml::compute_processes(&self.0)?,
            drawing: nvml::graphics_processes(&self.0).unwrap_or_default(),
        })
    }
}

fn throttle_causes(reasons: ThrottleReasons) -> Vec<&'static str> {
    THROTTLES.iter().filter(|(bit, _)| reasons.contains(*bit)).map(|(_, cause)| *cause).collect()
}

fn thousandths(reading: Result<u32, NvmlError>) -> Option<f64> {
    reading.ok().map(|value| f64::from(value) / 1e3)
}
