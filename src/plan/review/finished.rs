//! A finished plan, with all that it was made from.

use crate::node::Node;
use crate::plan::capacity::{GpuCapacity, JobLoad};
use crate::plan::cores::CoreLayout;
use crate::plan::gpus::RankKinds;
use crate::plan::input::{Bind, Policy, RankResources};
use crate::plan::pool::Pool;

pub struct PlanReview<'a> {
    pub node: &'a Node,
    pub ranks: &'a [RankResources],
    pub policy: &'a Policy,
    pub capacities: &'a [GpuCapacity],
    pub kinds: &'a RankKinds,
    pub loads: Vec<JobLoad>,
    pub pool: &'a Pool<'a>,
    pub layout: &'a CoreLayout,
    /// How many cores each rank would have without other jobs.
    pub widths_alone: Vec<usize>,
}

impl PlanReview<'_> {
    /// The most ranks on any GPU.
    pub fn most_on_one(&self) -> usize {
        self.loads.iter().map(|load| load.ranks).max().unwrap_or(0)
    }

    /// Whether a GPU has no room for one more of the job's ranks.
    pub fn is_full(&self, gpu: usize) -> bool {
        let largest = self.kinds.0.first().and_then(|kind| kind.need);
        self.capacities[gpu].is_tight(self.loads[gpu].with(1, largest))
    }

    pub fn has_gpu_map(&self) -> bool {
        self.ranks.iter().any(|rank| rank.mapped_gpus.is_some())
    }

    /// Whether a launcher has bound the ranks. That can be undone, while under a scheduler one
    /// common mask is the allocation.
    pub fn is_pinned(&self) -> bool {
        let is_confined = self.policy.has_launcher && self.pool.cores.len() < self.node.cores.len();
        let may_be_bound = (self.ranks.len() > 1 || is_confined) && !self.policy.allocated;
        self.policy.bind == Bind::Narrow && (self.pool.masks.len() > 1 || may_be_bound)
    }
}
