//! How many ranks each GPU can take, and how attractive its free memory is.

use super::input::{Access, Claimed, Neighbours, Policy, Prefer, RankResources};
use super::obstacle::Obstacle;
use crate::node::{ComputeMode, Gpu, GpuIndex, Node};
use crate::units::Mib;

/// What a rank is taken to need without `--gpu-mem`: about one CUDA context.
const ASSUMED_NEED: Mib = Mib(512);

/// Free memory within this many percent of the most counts as a tie.
const NEAR_TIE_PERCENT: u64 = 5;

/// More memory than this counts as this much, which keeps sums of costs from overflowing.
const MOST_COMPARED: Mib = Mib(16 << 20);

/// Utilisations count as a tie within steps of this many percent.
const BUSY_STEP: u32 = 5;

/// How busy a rank is taken to make its GPU, in percent, until the driver shows it.
const ASSUMED_BUSY: usize = 50;

/// The free memory that some ranks need on a GPU of this size in order to fit well.
pub fn memory_for(ranks: usize, need: Option<Mib>, total: Option<Mib>) -> Mib {
    let load = JobLoad::default().with(ranks, need);
    let margin = if need.is_none() { total.unwrap_or_default().0.div_ceil(10) } else { 0 };
    Mib(load.expected.max(margin))
}

/// How many ranks fit well on a GPU.
pub fn room_for(free: Mib, need: Option<Mib>, total: Option<Mib>) -> usize {
    if free < memory_for(1, need, total) {
        return 0;
    }
    (free.0 / need.unwrap_or(ASSUMED_NEED).0.max(1)) as usize
}

/// One GPU, as the rules about memory see it.
pub struct GpuCapacity {
    pub obstacle: Option<Obstacle>,
    /// Whether it takes only one rank.
    pub is_exclusive: bool,
    /// Whether the job should keep off it if it can.
    pub is_avoided: bool,
    /// Under 10% free, which matters to ranks that have not said what they need.
    pub nearly_full: bool,
    /// Free memory less what this user's other jobs are about to take.
    pub free: Option<Mib>,
    /// The same, less what other users have claimed too.
    pub unclaimed: Option<Mib>,
    /// More than this is used only as a last resort.
    advised: Option<u64>,
    /// What the first rank could expect for itself, with near ties made equal.
    pub share: u64,
    pending: usize,
    /// Whether another job has a rank on it.
    pub is_claimed: bool,
    /// Higher when more is running on it.
    pub busy: i64,
    /// What counts before its free memory, under `--prefer idle`, when packing, and if some GPUs
    /// are favoured. Lower is better.
    pub handicap: i64,
}

/// What the job's ranks put on one GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobLoad {
    pub ranks: usize,
    /// The sum of their `--gpu-mem`.
    pub stated: u64,
    /// The same, with what the others are assumed to need.
    expected: u64,
}

impl JobLoad {
    /// The load with more ranks that each need this much.
    pub fn with(self, ranks: usize, need: Option<Mib>) -> JobLoad {
        let memory = |each: Mib| each.0.max(1).saturating_mul(ranks as u64);
        JobLoad {
            ranks: self.ranks + ranks,
            stated: self.stated.saturating_add(need.map_or(0, memory)),
            expected: self.expected.saturating_add(memory(need.unwrap_or(ASSUMED_NEED))),
        }
    }
}

impl GpuCapacity {
    /// `least_need` is the smallest `--gpu-mem`, if every rank has one.
    fn new(gpu: &Gpu, claimed: Claimed, policy: &Policy, least_need: Option<Mib>) -> GpuCapacity {
        let free = gpu.free.map(|free| Mib(free.0.saturating_sub(claimed.own_reserved.0)));
        let advised = free.map(|free| free.0.saturating_sub(claimed.other_reserved.0));
        let exclusive = gpu.mode == ComputeMode::Exclusive;
        let is_taken = gpu.has_process() || claimed.own_ranks > 0;
        let is_avoided = claimed.access == Access::LastResort;
        let is_anothers = is_avoided || (exclusive && claimed.other_ranks > 0);
        let mut capacity = GpuCapacity {
            obstacle: None,
            is_avoided,
            is_exclusive: exclusive && !policy.mps,
            nearly_full: least_need.is_none()
                && advised.zip(gpu.total).is_some_and(|(free, total)| free * 10 < total.0),
            free,
            unclaimed: advised.map(Mib),
            advised: if is_anothers { Some(0) } else { advised },
            handicap: handicap(gpu, claimed, advised, policy),
            // In KiB, so that dividing among many ranks still tells GPUs apart.
            share: advised.unwrap_or(0).min(MOST_COMPARED.0) * 1024 / (claimed.pending as u64 + 1),
            pending: claimed.pending,
            is_claimed: claimed.own_ranks + claimed.other_ranks > 0,
            busy: (claimed.own_ranks + claimed.other_ranks) as i64 * 16
                + i64::from(gpu.busy.unwrap_or(0).min(100) / 10),
        };
        if gpu.mode == ComputeMode::Prohibited {
            capacity.obstacle = Some(Obstacle::Prohibited);
        } else if claimed.access == Access::Closed {
            capacity.obstacle = Some(Obstacle::Closed);
        } else if exclusive && is_taken && !policy.shares_server {
            capacity.obstacle = Some(Obstacle::Held);
        } else if !capacity.has_room_for(least_need) {
            capacity.obstacle = free.map(Obstacle::Full);
        }
        capacity
    }

    pub fn has_room_for(&self, need: Option<Mib>) -> bool {
        self.missing_memory(JobLoad::default().with(1, need)) == 0
    }

    /// By how many MiB a load's stated needs exceed the free memory.
    pub fn missing_memory(&self, load: JobLoad) -> u64 {
        self.free.map_or(0, |free| load.stated.saturating_sub(free.0))
    }

    /// Whether a load is so large that the job is refused.
    pub fn is_overfull(&self, load: JobLoad) -> bool {
        (self.is_exclusive && load.ranks > 1) || self.missing_memory(load) > 0
    }

    /// Whether a load is more than the GPU should take.
    pub fn is_tight(&self, load: JobLoad) -> bool {
        self.is_overfull(load) || self.advised.is_some_and(|free| load.expected > free)
    }

    /// How badly the last rank of a load fits, if that rank needs `need`; 0 if it fits well.
    pub fn misfit(&self, load: JobLoad, need: Option<Mib>) -> i64 {
        const REFUSED: i64 = 1 << 20;
        if self.is_overfull(load) {
            // A smaller excess is a step towards a packing that fits.
            let own_excess = self.missing_memory(load).min(need.unwrap_or_default().0);
            let is_second = self.is_exclusive && load.ranks > 1;
            let excess = own_excess.min(MOST_COMPARED.0) as i64 + i64::from(is_second);
            2 + REFUSED * excess
        } else if self.is_tight(load) {
            2
        } else {
            i64::from(self.nearly_full && need.is_none())
        }
    }

    /// Lower where the job's n-th rank on the GPU can expect more memory, or else a less busy GPU.
    pub fn scarcity(&self, nth: usize) -> i64 {
        let share = self.share * (self.pending as u64 + 1) / (self.pending + nth) as u64;
        if self.handicap == 0 {
            return -((share as i64) << 8) + self.busy.min(255);
        }
        // Whole GiB leave room for the handicap.
        (self.handicap << 15) - (share >> 20) as i64
    }
}

/// 0 for every GPU, unless the job prefers idle GPUs or is packed.
fn handicap(gpu: &Gpu, claimed: Claimed, unclaimed: Option<u64>, policy: &Policy) -> i64 {
    if policy.packs {
        1 + unclaimed.unwrap_or(u64::MAX).min(MOST_COMPARED.0) as i64
    } else if policy.prefer == Prefer::Idle {
        let expected = claimed.pending.min(1000) * ASSUMED_BUSY;
        1 + i64::from((gpu.busy.unwrap_or(0).min(100) + expected as u32) / BUSY_STEP)
    } else {
        0
    }
}

/// The smallest `--gpu-mem` of the ranks with a GPU, if each of them has one.
fn least_need(ranks: &[RankResources]) -> Option<Mib> {
    ranks.iter().filter(|rank| rank.needs.wants_gpu()).map(|rank| rank.needs.gpu_mem).min()?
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
    let least_need = least_need(ranks);
    let capacity = |index: GpuIndex| {
        let claimed = neighbours.gpus.get(index.0).copied().unwrap_or_default();
        let mut capacity = GpuCapacity::new(node.gpu(index), claimed, policy, least_need);
        if !policy.favoured.is_empty() {
            // The others keep their order among themselves.
            capacity.handicap = match policy.favoured.iter().position(|&gpu| gpu == index) {
                Some(place) => 1 + place as i64,
                None => 1 + policy.favoured.len() as i64 + capacity.handicap,
            };
        }
        if policy.only.as_ref().is_some_and(|only| !only.contains(&index)) {
            capacity.obstacle = Some(Obstacle::NotListed);
        } else if !seen[index.0] && policy.unserved.contains(&index) {
            capacity.obstacle = Some(Obstacle::Unserved);
        } else if !seen[index.0] {
            capacity.obstacle = Some(Obstacle::of_unseen(
                node,
                index,
                ranks.first().map_or(&[], |rank| &rank.gpus),
            ));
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
