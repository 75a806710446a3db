//! The GPUs that one process can open.

use serde::{Deserialize, Serialize};

use super::error::ScanError;
use super::health::Health;
use super::nvidia::DriverError;
use super::nvidia::shim::Shim;
use crate::node::{Gpu, GpuIndex, GpuKey, Link, Node, Uuid, Vendor};
use crate::options::Settings;
use crate::sys::Env;

/// Why the GPUs are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    /// To start a program on them.
    #[default]
    Launch,
    /// Only to show something. gpurun must then not become an MPS client.
    Look,
}

/// The parts of a scan that take the driver long, and that not every caller needs.
#[derive(Clone, Copy)]
pub struct ScanNeeds {
    /// CUDA's default order of the GPUs, since some mask depends on it.
    pub order: bool,
    /// The links between the GPUs.
    pub links: bool,
}

/// What a scan is asked.
pub struct ScanRequest<'a> {
    /// The environment of the process that asks.
    pub env: &'a Env,
    /// Its options.
    pub settings: &'a Settings,
    /// Whether the user has chosen the vendor.
    pub is_chosen: bool,
    /// What it needs besides the GPUs and their load.
    pub needs: ScanNeeds,
    /// Why it asks.
    pub purpose: Purpose,
}

/// The GPUs of one device view, or why there are none.
pub type GpuScan = Result<Inventory, ScanError>;

/// The GPUs of one device view.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    /// Whose they are.
    #[serde(default, skip_serializing_if = "Vendor::is_nvidia")]
    pub vendor: Vendor,
    /// In PCI order.
    pub gpus: Vec<Gpu>,
    /// Links between GPUs, by their places in `gpus`.
    pub links: Vec<(usize, usize, Link)>,
    /// The driver's version.
    pub driver: Option<String>,
    /// Each GPU's health, if that was asked for.
    pub health: Vec<(GpuKey, Health)>,
    /// What went wrong on the way.
    pub warnings: Vec<String>,

    // Only for Intel.
    /// Whether the driver is so old that its mask counts cards, whatever hierarchy is asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_always_composite: bool,

    // Only for NVIDIA.
    /// The repair that the driver needs.
    pub shim: Option<Shim>,
    /// CUDA's default order, fastest first. It is asked for only where models are mixed.
    pub fastest_first: Option<Vec<Uuid>>,
    /// The GPUs of an MPS daemon that is running already, which are all that CUDA will show.
    pub served: Option<Vec<Uuid>>,
    /// What the user should know about such a daemon.
    #[serde(default)]
    pub mps_caveat: Option<MpsCaveat>,
    /// Whether a GPU was left out or has no PCI address, so that CUDA's numbers may not be ours.
    pub incomplete: bool,
    /// Why NVML failed, if the list is CUDA's.
    #[serde(default)]
    pub nvml_error: Option<DriverError>,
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

    /// Whether CUDA's default order may differ from the PCI order.
    pub fn has_mixed_models(&self) -> bool {
        let whole: Vec<&Gpu> = self.gpus.iter().filter(|gpu| gpu.slice.is_none()).collect();
        whole.windows(2).any(|pair| pair[0].name != pair[1].name)
    }

    /// Where its GPUs are in the node that was assembled from it.
    pub fn indices_in(&self, node: &Node) -> Vec<GpuIndex> {
        let keys: Vec<Option<GpuKey>> = node.gpus.iter().map(Gpu::key).collect();
        let index = |key| keys.iter().position(|known| *known == key).map(GpuIndex);
        self.gpus.iter().map(Gpu::key).filter_map(index).collect()
    }
}
