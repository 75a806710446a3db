//! Looks over a finished plan: why each GPU was chosen or passed over, and what was not achieved.

use super::capacity::GpuCapacity;
use super::concern::Concern;
use super::cores::CoreAssignments;
use super::input::{Bind, Policy, Prefer};
use super::obstacle::Obstacle;
use super::pool::{Distance, Pool};
use super::verdict::Verdict;
use crate::node::GpuIndex;
use crate::sys::IdSet;

pub fn review(
    policy: &Policy,
    capacities: &[GpuCapacity],
    pool: &Pool,
    assigned: &CoreAssignments,
) -> (Vec<Verdict>, Vec<Concern>) {
    let assignments = &assigned.assignments;
    let mut loads = vec![0; capacities.len()];
    assignments.iter().flat_map(|assignment| &assignment.gpus).for_each(|gpu| loads[gpu.0] += 1);

    let mut concerns = Vec::new();
    let on_cpu: IdSet =
        (0..assignments.len()).filter(|&rank| assignments[rank].gpus.is_empty()).collect();
    if !on_cpu.is_empty() {
        concerns.push(Concern::OnCpu(on_cpu));
    }
    concerns.extend(about_gpus(policy, capacities, &loads));
    concerns.extend(about_cores(policy, pool, assigned));
    (verdicts(capacities, &loads, pool), concerns)
}

/// The rule on which one GPU beat another, in the words for each of them.
struct Advantage {
    of_winner: &'static str,
    of_loser: &'static str,
}

fn advantage(capacities: &[GpuCapacity], pool: &Pool, winner: usize, loser: usize) -> Advantage {
    let reach =
        |gpu| (0..pool.cores.len()).map(|core| pool.distance(&[core], &[GpuIndex(gpu)])).min();
    let (of_winner, of_loser) = if reach(winner) < reach(loser) {
        ("nearest to the job's cores", "farther from the job's cores")
    } else if capacities[winner].share > capacities[loser].share {
        ("the most free memory", "less free memory")
    } else if capacities[winner].share < capacities[loser].share {
        ("nearest to its ranks' cores", "farther from the ranks' cores")
    } else if capacities[winner].busy < capacities[loser].busy {
        ("the least busy", "busier")
    } else {
        ("as good as any, and first by links and index", "not needed")
    };
    Advantage { of_winner, of_loser }
}

fn verdicts(capacities: &[GpuCapacity], loads: &[usize], pool: &Pool) -> Vec<Verdict> {
    let usable = || (0..capacities.len()).filter(|&gpu| capacities[gpu].obstacle.is_none());
    let used = || usable().filter(|&gpu| loads[gpu] > 0);
    let most = loads.iter().copied().max().unwrap_or(0);
    let first_spare = usable().find(|&gpu| loads[gpu] == 0 && !capacities[gpu].nearly_full);
    let fullest_used = used().min_by_key(|&gpu| capacities[gpu].share);
    let is_full = |gpu: usize| loads[gpu] >= capacities[gpu].comfortable.min(capacities[gpu].limit);
    let is_even = used().all(|gpu| loads[gpu] + 1 >= most || is_full(gpu));

    let why_spare = |gpu: usize| {
        if capacities[gpu].nearly_full {
            "under 10% of its memory is free"
        } else if capacities[gpu].comfortable == 0 {
            "no room for a rank"
        } else if let Some(used) = fullest_used {
            advantage(capacities, pool, used, gpu).of_loser
        } else {
            "not needed"
        }
    };
    let why_chosen = |gpu: usize| {
        let (capacity, load) = (&capacities[gpu], loads[gpu]);
        if capacity.nearly_full || load > capacity.comfortable {
            "the others cannot hold the job"
        } else if load < most && is_full(gpu) {
            "as many ranks as fit"
        } else if let Some(spare) = first_spare {
            advantage(capacities, pool, gpu, spare).of_winner
        } else if used().count() == 1 {
            "the only one that can take ranks"
        } else if is_even && used().any(|other| loads[other] + 1 < load) {
            "its share, and the ranks that fit nowhere else"
        } else if is_even {
            "an even share of the ranks"
        } else {
            "for the ranks that are near it or can see it"
        }
    };
    let verdict = |gpu: usize| match (capacities[gpu].obstacle, loads[gpu]) {
        (Some(obstacle), _) => Verdict::Unusable(obstacle),
        (None, 0) => Verdict::Spare { reason: why_spare(gpu) },
        (None, ranks) => Verdict::Chosen { ranks, reason: why_chosen(gpu) },
    };
    (0..capacities.len()).map(verdict).collect()
}

fn about_gpus(policy: &Policy, capacities: &[GpuCapacity], loads: &[usize]) -> Vec<Concern> {
    let most = loads.iter().copied().max().unwrap_or(0);
    // A GPU that was passed over matters only if the job had a use for it.
    let is_wanted = most > 1 || policy.only.is_some() || policy.allocated;
    let (mut concerns, mut least, mut idle) = (Vec::new(), most, Vec::new());
    for ((gpu, capacity), &load) in (0..).map(GpuIndex).zip(capacities).zip(loads) {
        let free = capacity.free.unwrap_or_default();
        let lacks_room = capacity.nearly_full || load.max(1) > capacity.comfortable;
        if let Some(obstacle) = capacity.obstacle {
            let is_intended = obstacle == Obstacle::NotListed
                || (obstacle == Obstacle::Hidden && policy.only.is_none());
            if is_wanted && !is_intended {
                concerns.push(Concern::Lost { gpu, obstacle });
            }
        } else if lacks_room {
            if load > 0 {
                concerns.push(Concern::Tight { gpu, ranks: load, free });
            } else if is_wanted {
                concerns.push(Concern::NearlyFull { gpu, free });
            }
        } else {
            if load < capacity.comfortable.min(capacity.limit) {
                least = least.min(load);
            }
            if load == 0 {
                idle.push(gpu.0);
            }
        }
    }
    if most > least + 1 && policy.prefer != Prefer::Locality {
        concerns.push(Concern::Uneven { most, least });
    } else if !idle.is_empty() && policy.allocated {
        let gpus = idle.into_iter().collect();
        concerns.push(Concern::Idle { gpus, ranks_elsewhere: policy.ranks_elsewhere });
    }
    concerns
}

fn about_cores(policy: &Policy, pool: &Pool, assigned: &CoreAssignments) -> Vec<Concern> {
    let mut concerns = Vec::new();
    if pool.cores.is_empty() {
        return concerns;
    }
    let assignments = &assigned.assignments;
    // Under a scheduler the masks are the allocation; a launcher's own binding can be undone.
    let pinned = policy.bind == Bind::Narrow
        && (pool.masks.len() > 1 || (assignments.len() > 1 && !policy.allocated));
    let is_far = |distance: &&Distance| !matches!(distance, Distance::Near | Distance::Unknown);
    let far = assigned.planned_distance.iter().filter(is_far).count();
    if far > 0 && policy.bind != Bind::None {
        concerns.push(Concern::Far { ranks: far, out_of: assignments.len(), pinned });
    }
    let sharing = assigned.shares_core.iter().filter(|&&shares| shares).count();
    if sharing > 0 {
        let cores = pool.cores.len();
        let pinned = pinned && assignments.len() <= cores;
        concerns.push(Concern::SharedCores { ranks: sharing, cores, pinned });
    }
    let fewest_cores = assignments.iter().map(|assignment| assignment.cores).min();
    if let Some((wanted, cores)) = policy.cores.zip(fewest_cores)
        && cores < wanted
    {
        concerns.push(Concern::Narrow { wanted, cores, pinned });
    }
    let fewest_cpus = assignments.iter().map(|assignment| assignment.cpus.len()).min();
    if let Some((threads, cpus)) = policy.threads.zip(fewest_cpus)
        && cpus < threads
    {
        concerns.push(Concern::Threads { threads, cpus, pinned });
    }
    concerns
}
