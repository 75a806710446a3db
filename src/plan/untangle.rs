//! Narrowing hundreds of wide CPU masks that overlap, which no launcher makes by default.
//!
//! The planner's work grows with the masks' total size, which can be the square of the node's. So
//! each such rank is first given cores from its mask, and its GPU then follows those.

use std::collections::BTreeMap;

use super::error::PlanError;
use super::input::{MAX_CORE_USES, Policy, RankResources};
use crate::node::{Core, CpuSet};

/// Whether masks that add up to `size` CPUs overlap too much, in a pool of `cpus`.
pub fn is_needed(size: usize, cpus: usize) -> bool {
    size > 8 * cpus + 8192
}

/// For each rank, a part of its mask that is as wide as the rank needs. Other jobs have `claimed` some CPUs.
pub fn masks(
    cores: &[&Core],
    ranks: &[RankResources],
    policy: &Policy,
    claimed: &CpuSet,
) -> Result<Vec<CpuSet>, PlanError> {
    let asked = |rank: &RankResources| Some(rank.needs.cores?.min(rank.cpus.len()));
    let fixed: usize = ranks.iter().filter_map(asked).sum();
    if fixed > MAX_CORE_USES {
        return Err(PlanError::TooManyCores(fixed));
    }
    let others = ranks.iter().filter(|rank| rank.needs.cores.is_none()).count();
    let mut share = (cores.len().saturating_sub(fixed) / others.max(1)).max(1);
    // A mask that ends early has the least choice.
    let mut order: Vec<usize> = (0..ranks.len()).collect();
    order.sort_by_key(|&rank| ranks[rank].cpus.ranges().last().map(|range| *range.end()));
    loop {
        let mut shelf = Shelf::new(cores, claimed);
        let mut masks = vec![CpuSet::default(); ranks.len()];
        for &rank in &order {
            masks[rank] = shelf.take(&ranks[rank].cpus, asked(&ranks[rank]).unwrap_or(share));
        }
        if share == 1 || shelf.by_users.len() <= 2 {
            // A mask with only reserved cores stays, so that the error can name it.
            let is_reserved = |mask: &CpuSet| mask.is_empty() && !policy.reserved.is_empty();
            let kept = masks.into_iter().zip(ranks);
            return Ok(kept
                .map(|(mask, rank)| if is_reserved(&mask) { rank.cpus.clone() } else { mask })
                .collect());
        }
        share /= 2;
    }
}

/// The cores, sorted by how many ranks have them.
struct Shelf<'a> {
    /// For each number of users, the cores by each of their CPUs.
    by_users: Vec<BTreeMap<u32, &'a Core>>,
    /// The fewest users that any core has.
    fewest: usize,
}

impl<'a> Shelf<'a> {
    fn new(cores: &[&'a Core], claimed: &CpuSet) -> Shelf<'a> {
        let mut by_users = vec![BTreeMap::new(); 2];
        for &core in cores {
            by_users[usize::from(core.cpus.intersects(claimed))]
                .extend(core.cpus.iter().map(|cpu| (cpu, core)));
        }
        Shelf { by_users, fewest: 0 }
    }

    /// The CPUs of `mask` in `width` of its least used cores.
    fn take(&mut self, mask: &CpuSet, width: usize) -> CpuSet {
        let mut taken: Vec<(usize, &Core)> = Vec::new();
        for users in self.fewest..self.by_users.len() {
            if taken.len() == width {
                break;
            }
            let level = &mut self.by_users[users];
            for range in mask.ranges() {
                while taken.len() < width
                    && let Some((_, &core)) = level.range(range.clone()).next()
                {
                    core.cpus.iter().for_each(|cpu| _ = level.remove(&cpu));
                    taken.push((users + 1, core));
                }
            }
        }
        for &(users, core) in &taken {
            if users == self.by_users.len() {
                self.by_users.push(BTreeMap::new());
            }
            self.by_users[users].extend(core.cpus.iter().map(|cpu| (cpu, core)));
        }
        while self.by_users.get(self.fewest).is_some_and(BTreeMap::is_empty) {
            self.fewest += 1;
        }
        CpuSet::union(taken.iter().map(|(_, core)| &core.cpus)).intersection(mask)
    }
}
