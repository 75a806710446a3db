//! The answer to a call.

use serde::{Deserialize, Serialize};

use super::wording::reword;
use crate::protocol::RankPlacement;
use crate::site::Identity;
use crate::sys::CpuSet;

/// Where this process runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Placement {
    /// The number to pass to `cudaSetDevice` in this process; -1 for the CPU.
    pub device: i32,
    /// The numbers of all its GPUs.
    pub devices: Vec<i32>,
    /// The GPU's index in `gpurun topo`.
    pub gpu: Option<usize>,
    /// The GPU's UUID.
    pub uuid: Option<String>,
    /// The GPU's free memory in MiB, when the plan was made.
    pub free_mib: Option<u64>,
    /// How many of the job's ranks use the GPU, this one included.
    pub sharers: usize,
    /// Its CPUs.
    pub cpus: CpuSet,
    /// Their NUMA node.
    pub numa: Option<u32>,
    /// The nearest RDMA adapter.
    pub nic: Option<String>,
    /// Its rank in the job.
    pub rank: usize,
    /// Its rank on the node.
    pub local_rank: usize,
    /// The ranks on the node.
    pub local_size: usize,
    /// What the command would have printed. One rank of each node gets these.
    pub warnings: Vec<String>,
}

/// The rank that a process is, or works for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct CallerRank {
    rank: usize,
    local_rank: usize,
    local_size: usize,
}

impl CallerRank {
    pub fn of(identity: &Identity) -> CallerRank {
        let Identity { rank, local_rank, local_size, .. } = *identity;
        CallerRank { rank, local_rank, local_size }
    }
}

impl Placement {
    pub(super) fn new(made: &RankPlacement, caller: CallerRank, warnings: &[String]) -> Placement {
        let gpu = made.gpus.first();
        Placement {
            device: made.device(),
            devices: made.exposure.devices.iter().map(|ordinal| ordinal.0 as i32).collect(),
            gpu: gpu.map(|gpu| gpu.index.0),
            uuid: gpu.and_then(|gpu| Some(gpu.uuid.as_ref()?.to_string())),
            free_mib: made.free.map(|size| size.0),
            sharers: made.sharers,
            cpus: made.cpus.clone(),
            numa: made.numa,
            nic: made.nic.as_ref().map(|nic| nic.name.clone()),
            rank: caller.rank,
            local_rank: caller.local_rank,
            local_size: caller.local_size,
            warnings: warnings.iter().map(|warning| reword(warning)).collect(),
        }
    }
}
