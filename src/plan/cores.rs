//! The second stage: which cores each rank gets, now that its GPUs are known.

use std::cmp::Reverse;

use super::assign::{self, Demand, GPU, PLACE, Prices};
use super::cost::{Cost, Rule};
use super::groups::group_by;
use super::input::{Bind, Policy, Prefer};
use super::output::Assignment;
use super::pool::{Distance, Pool};
use super::slots::Tiling;
use crate::node::{CpuSet, GpuIndex};

pub struct CoreAssignments {
    pub assignments: Vec<Assignment>,
    /// Each rank's distance before it was widened for its threads, which the user asked for.
    pub planned_distance: Vec<Distance>,
    /// Whether each rank shares a core with another.
    pub shares_core: Vec<bool>,
}

/// Each rank's cores at one width.
struct CoreLayout {
    cores: Vec<Vec<usize>>,
    /// The ranks' distances, added up.
    penalty: i64,
    crowded: bool,
}

pub fn assign(pool: &Pool, gpus: Vec<Vec<GpuIndex>>, policy: &Policy) -> CoreAssignments {
    let mut cores = match (policy.bind, policy.cores) {
        (Bind::None, _) => (0..gpus.len()).map(|rank| pool.mask(rank).cores.clone()).collect(),
        (_, Some(width)) => lay_out(pool, &gpus, width).cores,
        (_, None) => widest(pool, &gpus),
    };
    let planned_distance =
        cores.iter().zip(&gpus).map(|(cores, gpus)| pool.distance(cores, gpus)).collect();
    let threads_per_core = pool.cores.iter().map(|core| core.threads).max().unwrap_or(1);
    let for_threads =
        policy.threads.max(policy.cpus_per_task.map(|cpus| cpus.div_ceil(threads_per_core)));
    if let Some(width) = policy.cores.or(for_threads) {
        widen(pool, &gpus, &mut cores, width, policy.cores.is_some());
    }

    let bound = policy.bind != Bind::None;
    let mut users = vec![Vec::new(); pool.cores.len()];
    let cpus = if bound {
        for (rank, cores) in cores.iter().enumerate() {
            cores.iter().for_each(|&core| users[core].push(rank));
        }
        deal_threads(pool, &users)
    } else {
        (0..gpus.len()).map(|rank| pool.mask(rank).cpus.clone()).collect()
    };
    let shares_core =
        cores.iter().map(|cores| cores.iter().any(|&core| users[core].len() > 1)).collect();
    let assignments = gpus.into_iter().zip(cpus).enumerate().map(|(rank, (gpus, cpus))| {
        let own = &cores[rank];
        let threads = if bound {
            own.len()
        } else {
            policy.cores.unwrap_or(own.len() / pool.mask(rank).ranks).max(1)
        };
        Assignment {
            distance: pool.distance(own, &gpus),
            gpus,
            cpus,
            cores: own.len(),
            threads,
            numa: main_node(pool, own),
            nics: Vec::new(),
        }
    });
    CoreAssignments { assignments: assignments.collect(), planned_distance, shares_core }
}

fn main_node(pool: &Pool, cores: &[usize]) -> Option<u32> {
    let numa = |&core: &usize| pool.cores[core].core.numa;
    let first = numa(cores.first()?);
    if cores.iter().all(|core| numa(core) == first) {
        return first;
    }
    let by_node = group_by(cores.iter().map(|core| (numa(core), ())));
    let (fullest, _) = by_node.into_iter().min_by_key(|(_, members)| Reverse(members.len()))?;
    fullest
}

/// The widest layout that is as near as the narrowest, with no core shared.
fn widest(pool: &Pool, gpus: &[Vec<GpuIndex>]) -> Vec<Vec<usize>> {
    let mut best = lay_out(pool, gpus, 1);
    let most =
        pool.masks.iter().map(|mask| mask.cores.len() / mask.ranks.max(1)).min().unwrap_or(1);
    let (mut fits, mut fails) = (1, if best.crowded { 2 } else { most + 1 });
    while fails > fits + 1 {
        // On a regular node the even split fits, so it is tried first.
        let width = if fails > most { most } else { usize::midpoint(fits, fails) };
        let layout = lay_out(pool, gpus, width);
        if !layout.crowded && layout.penalty <= best.penalty {
            (fits, best) = (width, layout);
        } else {
            fails = width;
        }
    }
    // A rank that has cores of its own keeps all those that are equally close to its GPU.
    for (rank, cores) in best.cores.iter_mut().enumerate() {
        let mask = pool.mask(rank);
        if mask.ranks == 1 && mask.cores.iter().all(|&core| pool.cores[core].masks.len() == 1) {
            let distance = pool.distance(cores, &gpus[rank]);
            let is_as_near = |&core: &usize| pool.distance(&[core], &gpus[rank]) <= distance;
            *cores = mask.cores.iter().copied().filter(is_as_near).collect();
        }
    }
    best.cores
}

fn lay_out(pool: &Pool, gpus: &[Vec<GpuIndex>], width: usize) -> CoreLayout {
    let tiling = Tiling::of_width(pool, width);
    let classes = group_by((0..gpus.len()).map(|rank| ((pool.mask_of[rank], &gpus[rank]), rank)));
    let demand = |(i, ((mask, _), ranks)): (usize, &((usize, _), Vec<usize>))| Demand {
        units: ranks.len(),
        most_per_gpu: ranks.len(),
        options: [vec![i], tiling.inside[*mask].clone()],
    };
    let penalty = |class: usize, place: usize| {
        let ((_, gpus), _) = classes[class];
        tiling.places[place].distance(pool, gpus).penalty()
    };
    let prefer = Prefer::default();
    let nth_in_place = |place: usize, nth| tiling.places[place].nth_rank(nth, prefer);
    // Among equals, earlier ranks take earlier cores.
    let in_order = |class: usize, place: usize| {
        Cost::of(Rule::Linked, ((classes.len() - class) * place) as i64, prefer)
    };
    let pair =
        |class, place| Cost::of(Rule::Near, penalty(class, place), prefer) + in_order(class, place);
    let demands: Vec<Demand> = classes.iter().enumerate().map(demand).collect();
    let mut shares = assign::solve(
        &demands,
        &Prices { nth_user: [&|_, _| Cost::ZERO, &nth_in_place], pair: &pair },
    );
    shares.sort_by_key(|share| (share.demand, penalty(share.demand, share.items[PLACE])));

    let mut layout = CoreLayout { cores: vec![Vec::new(); gpus.len()], penalty: 0, crowded: false };
    let mut ranks_in = vec![Vec::new(); tiling.places.len()];
    for ((_, ranks), shares) in classes.iter().zip(shares.chunk_by(|a, b| a.demand == b.demand)) {
        let mut ranks = ranks.iter().copied();
        for share in shares {
            ranks_in[share.items[PLACE]].extend(ranks.by_ref().take(share.units));
            layout.penalty += penalty(share.items[GPU], share.items[PLACE]) * share.units as i64;
        }
    }
    for (place, mut ranks) in
        tiling.places.iter().zip(ranks_in).filter(|(_, ranks)| !ranks.is_empty())
    {
        layout.crowded |= place.nth_rank(ranks.len(), prefer) != Cost::ZERO;
        let mut slots: Vec<&Vec<usize>> = place.slots.iter().take(ranks.len()).collect();
        slots.sort();
        ranks.sort_unstable();
        for (i, &rank) in ranks.iter().enumerate() {
            layout.cores[rank] = slots[i * slots.len() / ranks.len()].clone();
        }
    }
    layout
}

/// Brings ranks up to `width` cores, one core each in turn: unused ones, or if `insist` any.
fn widen(
    pool: &Pool,
    gpus: &[Vec<GpuIndex>],
    cores: &mut [Vec<usize>],
    width: usize,
    insist: bool,
) {
    let mut users: Vec<usize> = pool.cores.iter().map(|core| core.taken).collect();
    cores.iter().flatten().for_each(|&core| users[core] += 1);
    let mut unused = users.iter().filter(|&&count| count == 0).count();
    let mut narrow: Vec<usize> = (0..cores.len()).collect();
    while !narrow.is_empty() {
        narrow.retain(|&rank| {
            let own = &mut cores[rank];
            if own.len() >= width.min(pool.mask(rank).cores.len()) || (unused == 0 && !insist) {
                return false;
            }
            own.sort_unstable();
            let open =
                pool.mask(rank).cores.iter().copied().filter(|&core| {
                    (insist || users[core] == 0) && own.binary_search(&core).is_err()
                });
            let next = open.min_by_key(|&core| {
                (users[core], pool.distance(&[core], &gpus[rank]), core.abs_diff(own[0]))
            });
            let Some(core) = next else { return false };
            unused -= usize::from(users[core] == 0);
            users[core] += 1;
            own.push(core);
            true
        });
    }
}

/// Each rank's CPUs. Ranks that share a core divide its hardware threads.
fn deal_threads(pool: &Pool, users: &[Vec<usize>]) -> Vec<CpuSet> {
    let mut cpus = vec![Vec::new(); pool.mask_of.len()];
    for (core, users) in pool.cores.iter().zip(users).filter(|(_, users)| !users.is_empty()) {
        let mut threads: Vec<(usize, u32)> = core.core.cpus.iter().map(|cpu| (0, cpu)).collect();
        for turn in 0..users.len() * threads.len() {
            let rank = users[turn % users.len()];
            let least_used =
                threads.iter_mut().filter(|(_, cpu)| pool.mask(rank).cpus.contains(*cpu)).min();
            let is_first_round = turn < users.len();
            if let Some((count, cpu)) = least_used
                && (is_first_round || *count == 0)
            {
                *count += 1;
                cpus[rank].push(*cpu);
            }
        }
    }
    cpus.into_iter().map(CpuSet::from_iter).collect()
}
