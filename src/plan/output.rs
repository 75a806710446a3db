//! What the planner returns.

use serde::{Deserialize, Serialize};

use super::concern::Concern;
use super::distance::Distance;
use super::verdict::Verdict;
use crate::node::{CpuSet, GpuIndex};

/// Where every rank of one node goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// One for each rank, in the order given.
    pub assignments: Vec<Assignment>,
    /// Why each GPU of the node was chosen or passed over.
    pub verdicts: Vec<Verdict>,
    /// What the plan could not achieve.
    pub concerns: Vec<Concern>,
}

impl Plan {
    /// How many ranks a GPU has.
    pub fn load(&self, gpu: GpuIndex) -> usize {
        if let Verdict::Chosen { ranks, .. } = self.verdicts[gpu.0] { ranks } else { 0 }
    }

    /// Whether a GPU could have been given ranks.
    pub fn can_use(&self, gpu: GpuIndex) -> bool {
        !matches!(self.verdicts[gpu.0], Verdict::Unusable(_))
    }

    /// Whether a rank that wants a GPU has fallen back to the CPU.
    pub fn is_on_cpu(&self) -> bool {
        self.concerns.iter().any(|concern| matches!(concern, Concern::OnCpu(_)))
    }

    /// Whether some GPU has ranks although it has little memory free.
    pub fn is_tight(&self) -> bool {
        self.concerns.iter().any(|concern| matches!(concern, Concern::Tight { .. }))
    }

    /// The most ranks that any GPU has.
    pub fn most_on_one_gpu(&self) -> usize {
        (0..self.verdicts.len()).map(|gpu| self.load(GpuIndex(gpu))).max().unwrap_or(0)
    }
}

/// One rank's share of the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Its GPUs; none if it falls back to the CPU.
    pub gpus: Vec<GpuIndex>,
    /// Its CPUs; none if the node's are unknown.
    pub cpus: CpuSet,
    /// How many cores those are.
    pub cores: usize,
    /// How many threads it should run: one per core, or its share of cores that unbound ranks have in common.
    pub threads: usize,
    /// The NUMA node that holds most of them.
    pub numa: Option<u32>,
    /// How far the farthest of them is from its GPUs.
    pub distance: Distance,
    /// Its NICs, by their places in the node's list.
    pub nics: Vec<usize>,
}
