//! The GPUs that one process can open.

use serde::{Deserialize, Serialize};

use crate::gpu::nvidia::cuda::{CudaDevice, CudaFreeMemory, EXCLUSIVE_MODE, PROHIBITED_MODE};
use crate::gpu::nvidia::driver::{DriverError, module_version};
use crate::gpu::nvidia::nvml::Health;
use crate::gpu::nvidia::shim::Shim;
use crate::node::{ComputeMode, Gpu, GpuIndex, Link, Node, Uuid};
use crate::units::Mib;

/// The GPUs of one device view, or why there are none.
pub type GpuScan = Result<Inventory, DriverError>;

/// The GPUs of one device view.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Links between GPUs, by their places in `gpus`.
    pub links: Vec<(usize, usize, Link)>,
    /// The driver's version.
    pub driver: Option<String>,
    /// The repair that the driver needs.
    pub shim: Option<Shim>,
    /// CUDA's default order, fastest first. It is asked for only where models are mixed.
    pub fastest_first: Option<Vec<Uuid>>,
    /// The GPUs of an MPS daemon that is running already, which are all that CUDA will show.
    pub served: Option<Vec<Uuid>>,
    /// What the user should know about such a daemon.
    #[serde(default)]
    pub mps_caveat: Option<MpsCaveat>,
    /// Each GPU's health, if that was asked for.
    pub health: Vec<(Uuid, Health)>,
    /// Whether a GPU was left out or has no PCI address, so that CUDA's numbers may not be ours.
    pub incomplete: bool,
    /// Why NVML failed, if the list is CUDA's.
    #[serde(default)]
    pub nvml_error: Option<DriverError>,
    /// What went wrong on the way.
    pub warnings: Vec<String>,
}

/// Why a job does not simply join an MPS daemon that is running already.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MpsCaveat {
    /// It was not asked, for this reason, and is taken to serve every GPU.
    Unasked(String),
    /// It cannot serve the job, for this reason, so CUDA must be kept from it.
    Unusable(String),
}

impl Inventory {
    pub(super) fn lose(&mut self, why: String) {
        self.incomplete = true;
        self.warnings.push(why);
    }

    /// From what CUDA says, where NVML fails.
    pub(super) fn from_cuda(
        devices: Vec<CudaDevice>,
        free_memory: &[CudaFreeMemory],
        nvml_error: &DriverError,
    ) -> Inventory {
        let fastest_first = Some(devices.iter().map(|device| device.uuid.clone()).collect());
        let gpu = |CudaDevice { uuid, name, pci, total, capability, mode }| {
            let free = free_memory
                .iter()
                .find(|memory| memory.uuid == uuid)
                .and_then(|memory| memory.free);
            let mode = match mode {
                Some(PROHIBITED_MODE) => ComputeMode::Prohibited,
                Some(EXCLUSIVE_MODE) => ComputeMode::Exclusive,
                _ => ComputeMode::Shared,
            };
            // A GPU that had no room for our context is in use; of the others that is not known.
            let unlisted = if free == Some(Mib(0)) { total } else { Some(Mib(0)) };
            Gpu {
                uuid: Some(uuid),
                name,
                pci,
                total,
                free,
                capability,
                mode,
                unlisted,
                ..Gpu::default()
            }
        };
        let mut gpus: Vec<Gpu> = devices.into_iter().map(gpu).collect();
        gpus.sort_by_key(|gpu| gpu.pci);
        let cause = match nvml_error {
            DriverError::NoLibrary(name) => format!("{name} cannot be loaded"),
            other => other.to_string(),
        };
        let nvml_error = Some(nvml_error.clone());
        let unknown = if gpus.iter().any(|gpu| gpu.free.is_some()) {
            "processes are"
        } else {
            "free memory is"
        };
        let warning = format!(
            "NVML fails, so the GPUs are listed by CUDA and their {unknown} unknown: {cause}"
        );
        let driver = module_version();
        Inventory {
            gpus,
            driver,
            fastest_first,
            nvml_error,
            warnings: vec![warning],
            ..Inventory::default()
        }
    }

    /// Whether CUDA's default order may differ from the PCI order.
    pub fn has_mixed_models(&self) -> bool {
        let whole: Vec<&Gpu> = self.gpus.iter().filter(|gpu| gpu.slice.is_none()).collect();
        whole.windows(2).any(|pair| pair[0].name != pair[1].name)
    }

    /// Where its GPUs are in the node that was assembled from it.
    pub fn indices_in(&self, node: &Node) -> Vec<GpuIndex> {
        let index =
            |gpu: &Gpu| node.gpus.iter().position(|known| known.key() == gpu.key()).map(GpuIndex);
        self.gpus.iter().filter_map(index).collect()
    }
}
