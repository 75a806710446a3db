//! What is wrong with a plan's GPUs.

use std::cmp::Reverse;

use super::finished::PlanReview;
use crate::node::{GpuIndex, Node};
use crate::plan::capacity::{GpuCapacity, JobLoad};
use crate::plan::concern::{Concern, GpuState};
use crate::plan::gpus::RankKinds;
use crate::plan::input::Prefer;
use crate::plan::obstacle::Obstacle;
use crate::sys::IdSet;

/// A GPU counts as busy from this utilisation in percent, and as idle below that.
const BUSY: u32 = 50;
const IDLE: u32 = 10;

/// A rank's GPU, and a much better one that it could have had and that no rank has.
pub struct PassedOver {
    chosen: usize,
    spare: usize,
}

/// Much better is twice the memory for a new rank, or idle in place of busy.
pub fn better_spare(
    node: &Node,
    capacities: &[GpuCapacity],
    kinds: &RankKinds,
    gpus: &[Vec<GpuIndex>],
    loads: &[JobLoad],
) -> Option<PassedOver> {
    let is_much_freer = |spare: usize, chosen: usize| {
        capacities[spare].free.is_some()
            && capacities[spare].share >= 2 * capacities[chosen].share.max(1)
    };
    let is_idle = |gpu: usize| {
        node.gpus[gpu].busy.is_none_or(|busy| busy < IDLE) && !capacities[gpu].is_claimed
    };
    let is_busy = |gpu: usize| node.gpus[gpu].busy >= Some(BUSY);
    kinds.0.iter().find_map(|kind| {
        let is_spare = |&gpu: &usize| {
            loads[gpu].ranks == 0
                && capacities[gpu].misfit(loads[gpu].with(1, kind.need), kind.need) == 0
        };
        let spares = || kind.usable.iter().copied().filter(is_spare);
        let by_memory = |&gpu: &usize| Reverse(capacities[gpu].share);
        let freest = spares().min_by_key(by_memory)?;
        let idle = spares().filter(|&gpu| is_idle(gpu)).min_by_key(by_memory);
        kind.ranks.iter().flat_map(|&rank| &gpus[rank]).find_map(|&GpuIndex(chosen)| {
            if is_much_freer(freest, chosen) {
                Some(PassedOver { chosen, spare: freest })
            } else if is_busy(chosen) {
                Some(PassedOver { chosen, spare: idle? })
            } else {
                None
            }
        })
    })
}

pub fn concerns(review: &PlanReview) -> Vec<Concern> {
    let mut concerns = Vec::new();
    let lacks_gpu = |&rank: &usize| {
        review.ranks[rank].needs.wants_gpu() && review.layout.assignments[rank].gpus.is_empty()
    };
    let on_cpu: IdSet = (0..review.ranks.len()).filter(lacks_gpu).collect();
    if !on_cpu.is_empty() {
        concerns.push(Concern::OnCpu(on_cpu));
    }
    concerns.extend(about_loads(review));
    concerns.extend(about_spare(review));
    concerns
}

fn about_loads(review: &PlanReview) -> Vec<Concern> {
    let (policy, most) = (review.policy, review.most_on_one());
    // A GPU that was passed over matters only if the job had a use for it.
    let is_wanted = most > 1 || policy.only.is_some() || policy.allocated;
    let (mut concerns, mut least, mut idle) = (Vec::new(), most, Vec::new());
    for ((gpu, capacity), &load) in (0..).map(GpuIndex).zip(review.capacities).zip(&review.loads) {
        let free = capacity.unclaimed.unwrap_or_default();
        let is_tight =
            if load.ranks == 0 { review.is_full(gpu.0) } else { capacity.is_tight(load) };
        if let Some(obstacle) = capacity.obstacle {
            let is_news = match obstacle {
                Obstacle::NotListed | Obstacle::Closed | Obstacle::Integrated => false,
                Obstacle::Hidden(_) | Obstacle::Unserved | Obstacle::OtherVendor(_) => {
                    policy.only.is_some()
                }
                Obstacle::Weak(_) => true,
                Obstacle::Prohibited | Obstacle::Held | Obstacle::Full(_) => is_wanted,
            };
            if is_news {
                concerns.push(Concern::Lost { gpu, obstacle });
            }
        } else if capacity.is_avoided {
            // Only the planner's caller knows who has it, and so is the one to warn.
        } else if is_tight || (capacity.nearly_full && (load.stated == 0 || load.ranks == 0)) {
            if load.ranks > 0 {
                concerns.push(Concern::Tight { gpu, ranks: load.ranks, free });
            } else if is_wanted {
                concerns.push(Concern::NearlyFull { gpu, free });
            }
        } else {
            if !review.is_full(gpu.0) {
                least = least.min(load.ranks);
            }
            if load.ranks == 0 {
                idle.push(gpu.0);
            }
        }
    }
    let is_uneven_by_choice = policy.prefer == Prefer::Locality || review.has_gpu_map();
    if most > least + 1 && !is_uneven_by_choice {
        concerns.push(Concern::Uneven { most, least });
    } else if !idle.is_empty() && policy.allocated {
        let gpus = idle.into_iter().collect();
        let is_wanted = review.ranks.iter().any(|rank| rank.needs.wants_gpu());
        concerns.push(Concern::Idle { gpus, ranks_elsewhere: policy.ranks_elsewhere, is_wanted });
    }
    concerns
}

fn about_spare(review: &PlanReview) -> Option<Concern> {
    let PlanReview { node, capacities, policy, .. } = *review;
    let has_other_aim = policy.packs || !policy.favoured.is_empty();
    if has_other_aim || matches!(policy.prefer, Prefer::Locality | Prefer::Idle) {
        return None;
    }
    let gpus: Vec<Vec<GpuIndex>> =
        review.layout.assignments.iter().map(|assignment| assignment.gpus.clone()).collect();
    let PassedOver { chosen, spare } =
        better_spare(node, capacities, review.kinds, &gpus, &review.loads)?;
    let state = |gpu: usize| GpuState {
        gpu: GpuIndex(gpu),
        free: node.gpus[gpu].free,
        busy: node.gpus[gpu].busy,
        is_claimed: capacities[gpu].is_claimed,
    };
    Some(Concern::BetterSpare {
        chosen: state(chosen),
        spare: state(spare),
        is_freer: capacities[spare].share >= capacities[chosen].share,
        pinned: review.is_pinned(),
    })
}
