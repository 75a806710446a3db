//! How many ranks each GPU can take, and how attractive its free memory is.

use super::cost::{Cost, Rule};
use super::input::{Claimed, Neighbours, Policy, Prefer, RankResources};
use super::obstacle::Obstacle;
use crate::node::{ComputeMode, Gpu, GpuIndex, Node};
use crate::units::Mib;

/// What a rank is taken to need without `--gpu-mem`: about one CUDA context.
pub const ASSUMED_NEED: Mib = Mib(512);

/// Free memory within this many percent of the most counts as a tie.
const NEAR_TIE_PERCENT: u64 = 5;

/// More free memory than this counts as this much, which keeps sums of costs from overflowing.
const MOST_COMPARED: Mib = Mib(16 << 20);

/// One GPU as rules 1, 2 and 5 see it.
pub struct GpuCapacity {
    pub obstacle: Option<Obstacle>,
    /// The most ranks that it may take; more refuse the job.
    pub limit: usize,
    /// The most that it should take; more are placed only as a last resort.
    pub comfortable: usize,
    /// Under 10% free.
    pub nearly_full: bool,
    /// Free memory less what this user's other jobs are about to take.
    pub free: Option<Mib>,
    /// What the first rank could expect for itself, with near ties made equal.
    pub share: u64,
    pending: usize,
    /// Higher when more is running on it.
    pub busy: i64,
}

impl GpuCapacity {
    fn new(gpu: &Gpu, claimed: Claimed, policy: &Policy) -> GpuCapacity {
        let free = gpu.free.map(|free| Mib(free.0.saturating_sub(claimed.own_reserved.0)));
        let advised = free.map(|free| free.0.saturating_sub(claimed.other_reserved.0));
        let need = policy.gpu_mem.unwrap_or(ASSUMED_NEED).0.max(1);
        let fit = |free: Option<u64>| free.map_or(usize::MAX, |free| (free / need) as usize);
        let by_memory =
            if policy.gpu_mem.is_some() { fit(free.map(|free| free.0)) } else { usize::MAX };
        let exclusive = gpu.mode == ComputeMode::Exclusive;
        let is_taken = gpu.has_process() || claimed.own_ranks > 0;
        let obstacle = if gpu.mode == ComputeMode::Prohibited {
            Some(Obstacle::Prohibited)
        } else if exclusive && is_taken && !policy.shares_server {
            Some(Obstacle::Held)
        } else if by_memory == 0 {
            free.map(Obstacle::Full)
        } else {
            None
        };
        let limit = if exclusive && !policy.mps { 1 } else { by_memory };
        GpuCapacity {
            obstacle,
            limit,
            comfortable: if exclusive && claimed.other_ranks > 0 { 0 } else { fit(advised) },
            nearly_full: policy.gpu_mem.is_none()
                && advised.zip(gpu.total).is_some_and(|(free, total)| free * 10 < total.0),
            free,
            // In KiB, so that dividing among many ranks still tells GPUs apart.
            share: advised.unwrap_or(0).min(MOST_COMPARED.0) * 1024 / (claimed.pending as u64 + 1),
            pending: claimed.pending,
            busy: (claimed.own_ranks + claimed.other_ranks) as i64 * 16
                + i64::from(gpu.busy.unwrap_or(0).min(100) / 10),
        }
    }

    /// The cost of putting the job's n-th rank here.
    pub fn nth_rank(&self, nth: usize, prefer: Prefer) -> Cost {
        let misfit = if nth > self.limit {
            1 << 20
        } else if nth > self.comfortable {
            2
        } else {
            i64::from(self.nearly_full)
        };
        let share = self.share * (self.pending as u64 + 1) / (self.pending + nth) as u64;
        // `busy` is a tie-break inside the rule, so it takes the low bits.
        let freest = -((share as i64) << 8) + self.busy.min(255);
        Cost::of(Rule::Fits, misfit, prefer)
            + Cost::of(Rule::Even, nth as i64, prefer)
            + Cost::of(Rule::Freest, freest, prefer)
    }
}

/// The room on each GPU of the node.
pub fn of_node(
    node: &Node,
    ranks: &[RankResources],
    policy: &Policy,
    neighbours: &Neighbours,
) -> Vec<GpuCapacity> {
    let mut seen = vec![false; node.gpus.len()];
    for alike in ranks.chunk_by(|a, b| a.gpus == b.gpus) {
        alike[0].gpus.iter().for_each(|gpu| seen[gpu.0] = true);
    }
    let capacity = |index: GpuIndex| {
        let mut capacity = GpuCapacity::new(
            node.gpu(index),
            neighbours.gpus.get(index.0).copied().unwrap_or_default(),
            policy,
        );
        if policy.only.as_ref().is_some_and(|only| !only.contains(&index)) {
            capacity.obstacle = Some(Obstacle::NotListed);
        } else if !seen[index.0] {
            capacity.obstacle = Some(Obstacle::Hidden);
        }
        capacity
    };
    let mut capacities: Vec<GpuCapacity> = node.gpu_indices().map(capacity).collect();
    guess_unknown_shares(&mut capacities);
    level_near_ties(&mut capacities);
    capacities
}

/// Unknown free memory counts as much as the most that is known, or 1 TiB.
fn guess_unknown_shares(capacities: &mut [GpuCapacity]) {
    let most_known =
        capacities.iter().filter_map(|capacity| capacity.free).max().unwrap_or(Mib(1 << 20));
    for capacity in capacities.iter_mut().filter(|capacity| capacity.free.is_none()) {
        capacity.share = most_known.min(MOST_COMPARED).0 * 1024 / (capacity.pending as u64 + 1);
    }
}

/// Gives GPUs with nearly equal shares the same one, so that the next rule decides between them.
fn level_near_ties(capacities: &mut [GpuCapacity]) {
    let mut usable: Vec<&mut GpuCapacity> =
        capacities.iter_mut().filter(|capacity| capacity.obstacle.is_none()).collect();
    usable.sort_by_key(|capacity| std::cmp::Reverse(capacity.share));
    let mut level = u64::MAX;
    for capacity in usable {
        if capacity.share < level - level / 100 * NEAR_TIE_PERCENT {
            level = capacity.share;
        }
        capacity.share = level;
    }
}
