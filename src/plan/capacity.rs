//! How many ranks each GPU can take, and how attractive its free memory is.

use std::fmt;

use super::cost::{Cost, Rule};
use super::{Claimed, MAX_RANKS, Neighbours, Policy, Prefer, RankResources};
use crate::node::{ComputeMode, Gpu, GpuIndex, Node};
use crate::units::{Mib, counted};

/// What a rank is taken to need without `--gpu-mem`: about one CUDA context.
pub const ASSUMED_NEED: Mib = Mib(512);

/// Free memory within this many percent of the most counts as a tie.
const NEAR_TIE_PERCENT: u64 = 5;

/// More free memory than this counts as this much, which keeps sums of costs from overflowing.
const MOST_COMPARED: Mib = Mib(16 << 20);

/// Why a GPU can take no rank at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// `--gpu-ids` leaves it out.
    NotListed,
    /// No rank's mask or cgroup shows it.
    Hidden,
    /// Its compute mode admits nobody.
    Prohibited,
    /// It admits one process, and has one.
    Held,
    /// It has only this much free, less than `--gpu-mem`.
    Full(Mib),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Obstacle::NotListed => write!(f, "is not in --gpu-ids"),
            Obstacle::Hidden => write!(f, "is hidden by CUDA_VISIBLE_DEVICES or a cgroup"),
            Obstacle::Prohibited => write!(f, "is in compute mode Prohibited"),
            Obstacle::Held => write!(f, "is in exclusive mode and held by another process"),
            Obstacle::Full(free) => write!(f, "has {free} free"),
        }
    }
}

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    /// Past [`MAX_RANKS`].
    #[error("{0} ranks on one node are past the limit of {MAX_RANKS}")]
    TooManyRanks(usize),
    /// A rank can use no GPU; each GPU with its obstacle.
    #[error("no usable GPU: {}; --cpu-fallback runs without one", obstacles(.0))]
    NoGpu(Vec<(GpuIndex, Obstacle)>),
    /// A rank can use fewer GPUs than `--gpus-per-rank`.
    #[error("--gpus-per-rank {wanted}: a rank can use only {}; lower it or ask for more GPUs", counted(*usable, "GPU"))]
    TooFewGpus {
        /// What was asked for.
        wanted: usize,
        /// What there is.
        usable: usize,
    },
    /// `--gpu-mem` cannot be met.
    #[error("{} {} {need}{}, and there is room for {fits}: {}; lower --gpu-mem or add --wait-for-gpu",
        counted(*ranks, "rank"), if *ranks == 1 { "needs" } else { "need" }, if *ranks == 1 { "" } else { " each" }, obstacles(free))]
    NoRoom {
        /// How many ranks.
        ranks: usize,
        /// What each needs.
        need: Mib,
        /// How many would fit.
        fits: usize,
        /// What each GPU has.
        free: Vec<(GpuIndex, Obstacle)>,
    },
    /// More ranks than exclusive GPUs.
    #[error("{ranks} ranks cannot share {} in exclusive-process mode; add --mps, or run {fits}", counted(*gpus, "GPU"))]
    Exclusive {
        /// How many ranks.
        ranks: usize,
        /// How many GPUs.
        gpus: usize,
        /// How many ranks would fit.
        fits: usize,
    },
}

impl PlanError {
    /// The message without its fix.
    pub fn cause(&self) -> String {
        let text = self.to_string();
        text.rsplit_once("; ").map_or(text.clone(), |(cause, _)| cause.to_owned())
    }
}

fn obstacles(list: &[(GpuIndex, Obstacle)]) -> String {
    let groups = super::group_by(list.iter().map(|(gpu, obstacle)| (obstacle.to_string(), gpu.0)));
    let clause = |(text, gpus): (String, Vec<usize>)| {
        format!("GPU {} {text}", crate::sys::IdSet::from_iter(gpus))
    };
    let clauses: Vec<String> = groups.into_iter().map(clause).collect();
    if clauses.is_empty() { "the node has none".into() } else { clauses.join(", ") }
}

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
        let obstacle = match free {
            _ if gpu.mode == ComputeMode::Prohibited => Some(Obstacle::Prohibited),
            _ if exclusive
                && !policy.shares_server
                && (gpu.has_process() || claimed.own_ranks > 0) =>
            {
                Some(Obstacle::Held)
            }
            Some(free) if by_memory == 0 => Some(Obstacle::Full(free)),
            _ => None,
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
        let misfit = match () {
            () if nth > self.limit => 1 << 20,
            () if nth > self.comfortable => 2,
            () => i64::from(self.nearly_full),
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

    // Unknown free memory counts as much as the most that is known, or 1 TiB.
    let most_known =
        capacities.iter().filter_map(|capacity| capacity.free).max().unwrap_or(Mib(1 << 20));
    for capacity in capacities.iter_mut().filter(|capacity| capacity.free.is_none()) {
        capacity.share = most_known.min(MOST_COMPARED).0 * 1024 / (capacity.pending as u64 + 1);
    }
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
    capacities
}
