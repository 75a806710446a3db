//! The first stage: which GPUs each rank gets.

use super::assign::{self, Demand, GPU, PLACE, Prices, Share};
use super::capacity::GpuCapacity;
use super::cost::{Cost, Rule};
use super::error::PlanError;
use super::groups::group_by;
use super::input::{Bind, GpusPerRank, Policy, RankResources};
use super::linked;
use super::obstacle::Obstacle;
use super::pool::{Distance, Pool};
use super::slots::Tiling;
use crate::node::{GpuIndex, Node};
use crate::units::Mib;

/// Ranks with one mask and one set of usable GPUs.
struct Class {
    ranks: Vec<usize>,
    mask: usize,
    usable: Vec<usize>,
    /// How many GPUs each of them gets.
    each: usize,
}

/// The GPUs of each rank.
pub fn gpus(
    node: &Node,
    ranks: &[RankResources],
    policy: &Policy,
    capacities: &[GpuCapacity],
    pool: &Pool,
) -> Result<Vec<Vec<GpuIndex>>, PlanError> {
    let classes = classes(ranks, policy, capacities, pool)?;
    // A rank with several GPUs is near on the cores of any of them, and has one set of cores for
    // all of them. So its cores are not handed out here; it is enough that its mask reaches each GPU.
    let several = classes.iter().any(|class| class.each > 1);
    let tiling = if several || policy.bind == Bind::None {
        Tiling::whole_masks(pool)
    } else {
        Tiling::of_width(pool, policy.cores.unwrap_or(1))
    };
    let distance = |gpu: usize, place: usize| {
        let (place, gpus) = (&tiling.places[place], [GpuIndex(gpu)]);
        if several { place.reach(pool, &gpus) } else { place.distance(pool, &gpus) }
    };
    let demand = |class: &Class| Demand {
        units: class.ranks.len() * class.each,
        most_per_gpu: class.ranks.len(),
        options: [class.usable.clone(), tiling.inside[class.mask].clone()],
    };
    let demands: Vec<Demand> = classes.iter().map(demand).collect();
    let solve = |preference: &[usize]| {
        let prefer = policy.prefer;
        let nth_on_gpu = |gpu: usize, nth| {
            capacities[gpu].nth_rank(nth, prefer)
                + Cost::of(Rule::Linked, preference[gpu] as i64, prefer)
        };
        let nth_in_place = |place: usize, nth| tiling.places[place].nth_rank(nth, prefer);
        let pair = |gpu, place| Cost::of(Rule::Near, distance(gpu, place).penalty(), prefer);
        let shares = assign::solve(
            &demands,
            &Prices { nth_user: [&nth_on_gpu, &nth_in_place], pair: &pair },
        );
        let mut loads = vec![0; capacities.len()];
        shares.iter().for_each(|share| loads[share.items[GPU]] += share.units);
        (loads, shares)
    };
    let usable: Vec<usize> =
        (0..capacities.len()).filter(|&gpu| capacities[gpu].obstacle.is_none()).collect();
    let (loads, shares) = linked::best_connected(node, &usable, solve);
    check_limits(&classes, &loads, capacities, policy)?;

    let mut chosen = vec![Vec::new(); ranks.len()];
    let mut placed = Vec::new();
    for (class, shares) in classes.iter().zip(shares.chunk_by(|a, b| a.demand == b.demand)) {
        if several {
            let sets = linked::bundle(node, shares, class.ranks.len(), class.each);
            class.ranks.iter().zip(sets).for_each(|(&rank, set)| chosen[rank] = set);
        } else {
            let units = shares.iter().flat_map(|share| std::iter::repeat_n(share, share.units));
            placed.extend(class.ranks.iter().zip(units).map(|(&rank, share)| (rank, class, share)));
        }
    }
    let view = |place| usable.iter().map(|&gpu| distance(gpu, place)).collect();
    let views: Vec<Vec<Distance>> = (0..tiling.places.len()).map(view).collect();
    keep_neighbours_together(placed, &views, &mut chosen);
    Ok(chosen)
}

/// Ranks that lie alike and see the same GPUs can trade them freely, so they take them in order.
fn keep_neighbours_together(
    mut placed: Vec<(usize, &Class, &Share)>,
    views: &[Vec<Distance>],
    chosen: &mut [Vec<GpuIndex>],
) {
    placed.sort_by_key(|(rank, ..)| *rank);
    let alike = placed.iter().map(|(rank, class, share)| {
        ((&class.usable, &views[share.items[PLACE]]), (*rank, share.items[GPU]))
    });
    for (_, members) in group_by(alike) {
        let (ranks, mut gpus): (Vec<usize>, Vec<usize>) = members.into_iter().unzip();
        gpus.sort_unstable();
        ranks.into_iter().zip(gpus).for_each(|(rank, gpu)| chosen[rank] = vec![GpuIndex(gpu)]);
    }
}

/// The classes of the ranks that can use a GPU.
fn classes(
    ranks: &[RankResources],
    policy: &Policy,
    capacities: &[GpuCapacity],
    pool: &Pool,
) -> Result<Vec<Class>, PlanError> {
    let mut classes = Vec::new();
    for (visible, members) in group_by(ranks.iter().map(|rank| &rank.gpus).zip(0..)) {
        let usable: Vec<usize> = (0..capacities.len())
            .filter(|&gpu| capacities[gpu].obstacle.is_none() && visible.contains(&GpuIndex(gpu)))
            .collect();
        if usable.is_empty() && policy.cpu_fallback {
            continue;
        }
        let each = match policy.gpus_per_rank {
            GpusPerRank::Exactly(count) => count,
            GpusPerRank::UpTo(count) => count.min(usable.len()),
            GpusPerRank::Auto => {
                usable.iter().filter(|&&gpu| !capacities[gpu].nearly_full).count() / members.len()
            }
        };
        let each = each.max(1);
        if usable.len() < each {
            return Err(shortage(visible, members.len(), each, usable.len(), capacities, policy));
        }
        let by_mask = group_by(members.into_iter().map(|rank: usize| (pool.mask_of[rank], rank)));
        for (mask, ranks) in by_mask {
            classes.push(Class { ranks, mask, usable: usable.clone(), each });
        }
    }
    Ok(classes)
}

fn shortage(
    visible: &[GpuIndex],
    ranks: usize,
    wanted: usize,
    usable: usize,
    capacities: &[GpuCapacity],
    policy: &Policy,
) -> PlanError {
    let obstacle = |(i, capacity): (usize, &GpuCapacity)| match capacity.obstacle {
        Some(Obstacle::NotListed) => Some((GpuIndex(i), Obstacle::NotListed)),
        _ if !visible.contains(&GpuIndex(i)) => Some((GpuIndex(i), Obstacle::Hidden)),
        obstacle => Some((GpuIndex(i), obstacle?)),
    };
    let obstacles: Vec<_> = capacities.iter().enumerate().filter_map(obstacle).collect();
    let free: Vec<_> = obstacles
        .iter()
        .copied()
        .filter(|(_, obstacle)| matches!(obstacle, Obstacle::Full(_)))
        .collect();
    match policy.gpu_mem {
        Some(need) if usable + free.len() >= wanted => {
            PlanError::NoRoom { ranks, need, fits: 0, free }
        }
        _ if usable == 0 => PlanError::NoGpu(obstacles),
        _ => PlanError::TooFewGpus { wanted, usable },
    }
}

/// The flow goes past a GPU's limit only when nothing else is possible.
fn check_limits(
    classes: &[Class],
    loads: &[usize],
    capacities: &[GpuCapacity],
    policy: &Policy,
) -> Result<(), PlanError> {
    let excess: usize = loads
        .iter()
        .zip(capacities)
        .map(|(load, capacity)| load.saturating_sub(capacity.limit))
        .sum();
    if excess == 0 {
        return Ok(());
    }
    let ranks: usize = classes.iter().map(|class| class.ranks.len()).sum();
    let most_per_rank = classes.iter().map(|class| class.each).max().unwrap_or(1);
    let fits = ranks.saturating_sub(excess.div_ceil(most_per_rank));
    let is_offered =
        |capacity: &GpuCapacity| matches!(capacity.obstacle, None | Some(Obstacle::Full(_)));
    let offered = || capacities.iter().enumerate().filter(|(_, capacity)| is_offered(capacity));
    let memory_is_the_limit = |capacity: &GpuCapacity, need: Mib| {
        capacity.free.is_some_and(|free| (free.0 / need.0.max(1)) as usize <= capacity.limit)
    };
    if let Some(need) = policy.gpu_mem
        && offered().any(|(_, capacity)| memory_is_the_limit(capacity, need))
    {
        let free = offered()
            .filter_map(|(i, capacity)| Some((GpuIndex(i), Obstacle::Full(capacity.free?))))
            .collect();
        return Err(PlanError::NoRoom { ranks, need, fits, free });
    }
    Err(PlanError::Exclusive { ranks, gpus: offered().count(), fits })
}
