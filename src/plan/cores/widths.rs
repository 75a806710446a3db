//! How many cores each rank gets: its width.

use super::quota::{Effort, Quotas};
use crate::plan::distance::RankDistances;
use crate::plan::error::PlanError;
use crate::plan::input::{MAX_CORE_USES, Policy, RankResources};
use crate::plan::pool::Pool;

/// What the ranks ask for: their `-c`, or else a core for each thread as far as no core has to be
/// shared for that, or else one.
pub fn asked(
    pool: &Pool,
    ranks: &[RankResources],
    policy: &Policy,
) -> Result<Vec<usize>, PlanError> {
    if !policy.bind.chooses_cores() {
        return Ok((0..ranks.len()).map(|rank| pool.mask(rank).cores.len()).collect());
    }
    let threads_per_core = pool.cores.iter().map(|core| core.threads).max().unwrap_or(1);
    let per_task = policy.cpus_per_task.map(|cpus| cpus.div_ceil(threads_per_core));
    let wish = |rank: usize| ranks[rank].needs.threads.max(per_task).unwrap_or(1).max(1);
    let up_to = |limit: usize| -> Vec<usize> {
        let width = |rank: usize| {
            let mask = pool.mask(rank);
            let for_threads = if mask.is_private() { wish(rank) } else { wish(rank).min(limit) };
            ranks[rank].needs.cores.unwrap_or(for_threads).min(mask.cores.len())
        };
        (0..ranks.len()).map(width).collect()
    };
    let least: usize = up_to(1).iter().sum();
    if least > MAX_CORE_USES {
        return Err(PlanError::TooManyCores(least));
    }
    let anywhere = RankDistances::new(pool.distances, &vec![Vec::new(); ranks.len()]);
    let most = (0..ranks.len()).map(wish).max().unwrap_or(1).min(pool.cores.len());
    let fits = |limit| {
        let widths = up_to(limit);
        widths.iter().sum::<usize>() <= pool.cores.len()
            && !Quotas::new(pool, &anywhere, &widths, Effort::Trial).is_crowded()
    };
    Ok(up_to(largest(most, fits)))
}

/// Widens the ranks without `-c`, all to the same number of cores, as far as that shares no core
/// and moves no rank farther from its GPU. `None` if even the widths that were asked for share one.
pub fn grown(
    pool: &Pool,
    distances: &RankDistances,
    ranks: &[RankResources],
    asked: &[usize],
) -> Option<Vec<usize>> {
    let is_open = |rank: usize| ranks[rank].needs.cores.is_none();
    let grows_with_others = |rank: usize| is_open(rank) && !pool.mask(rank).is_private();
    let at_least = |width: usize| -> Vec<usize> {
        let of = |rank: usize| {
            if grows_with_others(rank) { asked[rank].max(width) } else { asked[rank] }
        };
        (0..ranks.len()).map(of).collect()
    };
    let narrowest = Quotas::new(pool, distances, asked, Effort::Trial);
    if narrowest.is_crowded() {
        return None;
    }
    let is_as_good = |width: usize| {
        let widths = at_least(width);
        if widths.iter().sum::<usize>() > pool.cores.len() {
            return false;
        }
        let mut allowed = 0;
        for team in &narrowest.teams {
            let cores: usize = team.ranks.iter().map(|&rank| widths[rank]).sum();
            let before = (team.ranks.len() * team.width).max(1);
            allowed += narrowest.penalty_of(team) * cores as i64 / before as i64;
        }
        let wider = Quotas::new(pool, distances, &widths, Effort::Trial);
        !wider.is_crowded() && wider.penalty() <= allowed
    };
    let even_split = pool.masks.iter().filter_map(|mask| {
        let growing = mask.ranks.iter().filter(|&&rank| grows_with_others(rank)).count();
        let fixed = mask.ranks.iter().filter(|&&rank| !is_open(rank)).map(|&rank| asked[rank]);
        (mask.cores.len() - fixed.sum::<usize>()).checked_div(growing)
    });
    Some(at_least(largest(even_split.min().unwrap_or(1), is_as_good)))
}

/// A rank without `-c` whose mask is its own keeps all the cores that are as close as its closest.
/// Of those that other jobs have claimed, it keeps only what it cannot do without.
pub fn keep_private_cores(
    pool: &Pool,
    distances: &RankDistances,
    ranks: &[RankResources],
    widths: &mut [usize],
) {
    for mask in pool.masks.iter().filter(|mask| mask.is_private()) {
        let rank = mask.ranks[0];
        let places = || mask.places.iter().map(|&place| &pool.places[place]);
        let has_free = places().any(|place| place.taken == 0);
        let open = || places().filter(|place| place.taken == 0 || !has_free);
        let closest = open().map(|place| distances.of(rank)[place.zone]).min();
        let as_close = open().filter(|place| Some(distances.of(rank)[place.zone]) == closest);
        if ranks[rank].needs.cores.is_none() {
            widths[rank] = widths[rank].max(as_close.map(|place| place.cores.len()).sum());
        }
    }
}

/// The largest number up to `most` that passes, or else 1. All below one that passes must pass too.
fn largest(most: usize, passes: impl Fn(usize) -> bool) -> usize {
    // On a regular node the largest passes, so it is tried first.
    if most <= 1 || passes(most) {
        return most.max(1);
    }
    let (mut good, mut bad) = (1, most);
    while bad > good + 1 {
        let middle = usize::midpoint(good, bad);
        if passes(middle) {
            good = middle;
        } else {
            bad = middle;
        }
    }
    good
}
