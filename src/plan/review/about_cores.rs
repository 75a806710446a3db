//! What is wrong with a plan's cores.

use super::finished::PlanReview;
use crate::node::GpuIndex;
use crate::plan::concern::{Concern, Hindrance};
use crate::plan::distance::Distance;
use crate::plan::input::Bind;
use crate::plan::obstacle::Obstacle;

/// Idle cores are worth a warning from this share of the job's.
const IDLE_PERCENT: usize = 40;

/// Fewer cores than this are no loss to warn of.
const LEAST_CORES: usize = 4;

pub fn concerns(review: &PlanReview) -> Vec<Concern> {
    if review.pool.cores.is_empty() {
        return Vec::new();
    }
    let mut concerns = Vec::new();
    if review.policy.bind != Bind::None {
        concerns.extend([far(review), spans_nodes(review), shared_cores(review)]);
    }
    if review.policy.bind.chooses_cores() {
        concerns.extend([beside_others(review), squeezed(review), idle_cores(review)]);
    }
    if review.policy.bind != Bind::Mapped {
        concerns.push(narrow(review));
    }
    concerns.push(too_many_threads(review));
    concerns.into_iter().flatten().collect()
}

fn far(review: &PlanReview) -> Option<Concern> {
    let PlanReview { layout, policy, pool, .. } = *review;
    let is_far = |&rank: &usize| {
        !matches!(layout.assignments[rank].distance, Distance::Near | Distance::Unknown)
    };
    let far: Vec<usize> = (0..review.ranks.len()).filter(is_far).collect();
    let &first = far.first()?;
    let lost_to_others = || {
        let distances = pool.distances.seen_from(&layout.assignments[first].gpus);
        let mut places = pool.mask(first).places.iter().map(|&place| &pool.places[place]);
        places.any(|place| place.taken > 0 && distances[place.zone] == Distance::Near)
    };
    let is_near_reserved = || {
        let mut near = layout.assignments[first]
            .gpus
            .iter()
            .filter_map(|&gpu| review.node.gpu(gpu).cpus.as_ref());
        near.any(|cpus| cpus.intersects(&policy.reserved))
    };
    let hindrance = if policy.bind == Bind::Mapped {
        Hindrance::Map
    } else if lost_to_others() {
        Hindrance::OtherJobs
    } else if review.is_pinned() {
        Hindrance::Binding
    } else if review.has_gpu_map() {
        Hindrance::Map
    } else if is_near_reserved() {
        Hindrance::Reservation
    } else {
        Hindrance::Scarcity
    };
    let partly = far.iter().all(|&rank| layout.shapes[rank].has_near_core);
    Some(Concern::Far { ranks: far.len(), out_of: review.ranks.len(), partly, hindrance })
}

fn spans_nodes(review: &PlanReview) -> Option<Concern> {
    let nodes = |rank: usize| review.layout.shapes[rank].numa_nodes;
    // A rank with several GPUs is meant to have the NUMA node of each.
    let is_meant = |rank: usize| {
        review.ranks[rank].needs.interleaves
            || nodes(rank) <= review.layout.assignments[rank].gpus.len().max(1)
    };
    let spans: Vec<usize> =
        (0..review.ranks.len()).filter(|&rank| !is_meant(rank)).map(nodes).collect();
    Some(Concern::SpansNodes { ranks: spans.len(), nodes: spans.into_iter().max()? })
}

fn shared_cores(review: &PlanReview) -> Option<Concern> {
    let ranks = review.layout.shapes.iter().filter(|shape| shape.shares_with_own_job).count();
    let cores = review.pool.cores.len();
    let hindrance = if review.policy.bind == Bind::Mapped {
        Hindrance::Map
    } else if review.is_pinned() && review.layout.users.iter().sum::<usize>() <= cores {
        Hindrance::Binding
    } else {
        Hindrance::Scarcity
    };
    (ranks > 0).then_some(Concern::SharedCores { ranks, cores, hindrance })
}

fn beside_others(review: &PlanReview) -> Option<Concern> {
    // On a node whose cores are all taken, a job that asks for no number of them simply shares.
    let is_all_taken = review.pool.cores.iter().all(|core| core.taken > 0);
    if is_all_taken && review.ranks.iter().all(|rank| rank.needs.cores.is_none()) {
        return None;
    }
    let ranks = review.layout.shapes.iter().filter(|shape| shape.shares_with_other_job).count();
    (ranks > 0).then_some(Concern::BesideOthers { ranks })
}

fn squeezed(review: &PlanReview) -> Option<Concern> {
    let mut widths = review.layout.assignments.iter().zip(&review.widths_alone);
    let (assignment, &alone) = widths.find(|(assignment, alone)| {
        2 * assignment.cores <= **alone && assignment.cores + LEAST_CORES <= **alone
    })?;
    Some(Concern::Squeezed { cores: assignment.cores, alone })
}

fn idle_cores(review: &PlanReview) -> Option<Concern> {
    let PlanReview { pool, policy, ranks, layout, .. } = *review;
    // Outside a scheduler, `-c` is how a job leaves cores to others.
    if ranks.iter().all(|rank| rank.needs.cores.is_some()) && !policy.allocated {
        return None;
    }
    // A job that leaves GPUs to others leaves them cores too, so then only those next to its own count.
    let used: Vec<GpuIndex> =
        review.node.gpu_indices().filter(|gpu| review.loads[gpu.0].ranks > 0).collect();
    let is_spare = |gpu: usize| {
        review.loads[gpu].ranks == 0
            && !matches!(
                review.capacities[gpu].obstacle,
                Some(Obstacle::Weak(_) | Obstacle::Integrated | Obstacle::OtherVendor(_))
            )
    };
    let has_spare_gpu = (0..review.loads.len()).any(is_spare);
    let distances = pool.distances.seen_from(&used);
    let (mut idle, mut cores) = (0, 0);
    for (core, &users) in pool.cores.iter().zip(&layout.users) {
        let is_for_others =
            core.taken > 0 || (has_spare_gpu && distances[core.zone] != Distance::Near);
        if users > 0 || !is_for_others {
            cores += 1;
            idle += usize::from(users == 0);
        }
    }
    if idle < LEAST_CORES || idle * 100 < cores * IDLE_PERCENT {
        return None;
    }
    let widest = layout.assignments.iter().map(|assignment| assignment.cores).max()?;
    let wider = Some(cores / ranks.len()).filter(|&share| share > widest);
    Some(Concern::IdleCores { idle, cores, wider })
}

fn narrow(review: &PlanReview) -> Option<Concern> {
    let pairs = review.ranks.iter().zip(&review.layout.assignments);
    let short = pairs.filter_map(|(rank, assignment)| Some((assignment.cores, rank.needs.cores?)));
    let (cores, wanted) = short.filter(|(cores, wanted)| cores < wanted).min()?;
    Some(Concern::Narrow { wanted, cores, pinned: review.is_pinned() })
}

fn too_many_threads(review: &PlanReview) -> Option<Concern> {
    let pairs = review.ranks.iter().zip(&review.layout.assignments);
    let short =
        pairs.filter_map(|(rank, assignment)| Some((assignment.cpus.len(), rank.needs.threads?)));
    let (cpus, threads) = short.filter(|(cpus, threads)| cpus < threads).min()?;
    Some(Concern::Threads { threads, cpus, pinned: review.is_pinned() })
}
