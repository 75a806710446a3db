//! The leader's answer: one rank's part of the plan.

use serde::{Deserialize, Serialize};

use crate::gpu::nvidia::mps::MpsClient;
use crate::gpu::nvidia::shim::Shim;
use crate::gpu::{Exposure, Health, OwnGpu};
use crate::node::{GpuIndex, GpuKey, Uuid};
use crate::options::GpuList;
use crate::sys::{CpuSet, IdSet};
use crate::units::Mib;

/// Where one rank runs. A library of any release also reads this from `GPURUN_PLACED`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankPlacement {
    /// Its GPUs; none if it runs on the CPU.
    pub gpus: Vec<PlacedGpu>,
    /// The free memory of the first, when the plan was made.
    pub free: Option<Mib>,
    /// What its runtime will show.
    pub exposure: Exposure,
    /// Its CPUs.
    pub cpus: CpuSet,
    /// How many threads suit them; for a launcher of workers, how many suit each worker.
    pub threads: usize,
    /// The OpenMP variables that keep those threads on its CPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub openmp: Vec<(String, String)>,
    /// Its NUMA node.
    pub numa: Option<u32>,
    /// Its nearest NIC.
    pub nic: Option<PlacedNic>,
    /// The names of all its NICs, that one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
    /// With `--nic`, the variables that make its libraries use them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network: Vec<(String, String)>,
    /// Whether to bind to `cpus`; not in a rehearsal or under `--bind none`.
    pub bind: bool,
    /// The NUMA nodes to take memory from; none to leave that alone.
    pub memory_nodes: IdSet,
    /// Set if it is an MPS client.
    pub mps: Option<MpsClient>,
    /// Whether its CUDA must be kept from a daemon that is running already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub avoids_mps: bool,
    /// The repair that its driver needs.
    pub shim: Option<Shim>,
    /// What `--gpu-mem` asked for on each of its GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_mem: Option<Mib>,
    /// With `--gpu-mem`, the fraction of a GPU's total memory that each of its processes may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_fraction: Option<f64>,
    /// With `--torch`, for a job on one node, the port on which rank 0 will listen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// How many of the job's ranks use its GPU, itself included.
    pub sharers: usize,
    /// How many ranks were planned together with it, itself included.
    pub present: usize,
}

/// A GPU that a rank was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlacedGpu {
    /// Its index on the node.
    pub index: GpuIndex,
    /// Its UUID.
    pub uuid: Option<Uuid>,
    /// Its key, where that is not its UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<GpuKey>,
    /// Its model.
    pub name: Option<String>,
    /// What the driver says of it.
    pub health: Health,
}

/// A NIC that a rank was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PlacedNic {
    /// Its device name.
    pub name: String,
    /// Its active port.
    pub port: Option<u32>,
    /// Always false. Older releases need the field.
    pub down: bool,
}

impl PlacedGpu {
    /// Whether a value of `--gpu-ids` names it.
    pub fn is_in(&self, list: &GpuList) -> bool {
        list.entries().iter().any(|entry| match entry.parse::<IdSet>() {
            Ok(indices) => indices.contains(self.index.0 as u32),
            Err(_) => {
                self.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(entry))
                    || self.address.as_ref().is_some_and(|key| key.is_at(entry))
            }
        })
    }

    /// What a narrower mask needs to know of it.
    pub fn own(&self) -> OwnGpu {
        OwnGpu { index: self.index, uuid: self.uuid.clone() }
    }

    /// See [`crate::node::Gpu::key`].
    pub fn key(&self) -> Option<GpuKey> {
        self.address.clone().or_else(|| self.uuid.as_ref().map(GpuKey::from))
    }
}

impl RankPlacement {
    /// The number to pass to `cudaSetDevice` or its like; -1 for the CPU.
    pub fn device(&self) -> i32 {
        self.exposure.devices.first().map_or(-1, |ordinal| ordinal.0 as i32)
    }
}
