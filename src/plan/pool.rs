//! The cores that the job may use, and which ranks may use which.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::distance::Distances;
use super::error::PlanError;
use super::groups::{group_by, number_alike};
use super::input::{Bind, MAX_CORE_USES, Policy, RankResources};
use super::untangle;
use crate::node::{Core, CpuSet, Node};

#[derive(Clone)]
pub struct PoolCore<'a> {
    pub core: &'a Core,
    /// How many of its hardware threads are in the pool.
    pub threads: usize,
    /// Its zone, as in [`Distances`].
    pub zone: usize,
    /// How many ranks of other jobs have claimed it.
    pub taken: usize,
}

/// Cores that the same ranks may use, in one zone, and with as many threads and claims each.
#[derive(Clone)]
pub struct Place {
    pub cores: Vec<usize>,
    pub zone: usize,
    pub threads: usize,
    pub taken: usize,
}

/// The cores that some of the ranks may use.
#[derive(Clone)]
pub struct PoolMask {
    /// Its entries in [`Pool::cores`].
    pub cores: Vec<usize>,
    /// The same cores, as entries in [`Pool::places`].
    pub places: Vec<usize>,
    pub ranks: Vec<usize>,
    /// Whether any other mask has one of its cores.
    pub overlaps: bool,
}

#[derive(Clone)]
pub struct Pool<'a> {
    pub distances: &'a Distances,
    pub cores: Vec<PoolCore<'a>>,
    pub places: Vec<Place>,
    pub masks: Vec<PoolMask>,
    /// Each rank's entry in `masks`.
    pub mask_of: Vec<usize>,
    /// The different CPU masks. Those with other threads of the same cores are one entry in `masks`.
    cpu_sets: Vec<Cow<'a, CpuSet>>,
    cpu_set_of: Vec<usize>,
    /// For each CPU, its entry in `cores`.
    core_of: Vec<Option<usize>>,
}

impl<'a> Pool<'a> {
    /// The pool as if no other job were on the node. Their `claims` matter only to masks that must be untangled.
    pub fn new(
        node: &'a Node,
        distances: &'a Distances,
        ranks: &'a [RankResources],
        policy: &Policy,
        claims: &[CpuSet],
    ) -> Result<Pool<'a>, PlanError> {
        let (mut cpu_set_of, mut cpu_sets) =
            number_alike(ranks.iter().map(|rank| Cow::Borrowed(&rank.cpus)));
        let all = CpuSet::union(cpu_sets.iter().map(Cow::as_ref));
        let mut cores = Vec::new();
        let mut core_of = vec![None; all.iter().last().map_or(0, |cpu| cpu as usize + 1)];
        for (core, &zone) in node.cores.iter().zip(&distances.zone_of) {
            if !core.cpus.intersects(&all) || core.cpus.intersects(&policy.reserved) {
                continue;
            }
            let mut threads = 0;
            for cpu in core.cpus.iter().filter(|&cpu| all.contains(cpu)) {
                core_of[cpu as usize] = Some(cores.len());
                threads += 1;
            }
            cores.push(PoolCore { core, threads, zone, taken: 0 });
        }

        let size: usize = cpu_sets.iter().map(|cpus| cpus.len()).sum();
        if policy.bind == Bind::Deal {
            (cpu_set_of, cpu_sets) = (vec![0; ranks.len()], vec![Cow::Owned(all)]);
        } else if policy.bind == Bind::Narrow && untangle::is_needed(size, all.len()) {
            let whole_cores: Vec<&Core> = cores.iter().map(|core| core.core).collect();
            let narrowed = untangle::masks(&whole_cores, ranks, policy, &CpuSet::union(claims))?;
            (cpu_set_of, cpu_sets) = number_alike(narrowed.into_iter().map(Cow::Owned));
        } else if size > MAX_CORE_USES {
            return Err(PlanError::TooManyCores(size));
        }

        let (places, masks, mask_of) = (Vec::new(), Vec::new(), Vec::new());
        let mut pool =
            Pool { distances, cores, places, masks, mask_of, cpu_sets, cpu_set_of, core_of };
        pool.find_masks();
        pool.find_places();
        let bare = pool.masks.iter().find(|mask| mask.cores.is_empty());
        match bare {
            Some(mask) if !policy.reserved.is_empty() => Err(PlanError::AllReserved {
                cpus: pool.cpus(mask.ranks[0]).clone(),
                is_pinned: !pool.cores.is_empty(),
            }),
            _ => Ok(pool),
        }
    }

    /// The same pool with other jobs' ranks on these CPUs; `None` if they have none of ours.
    pub fn among(&self, claims: &[CpuSet]) -> Option<Pool<'a>> {
        let mut taken = vec![0; self.cores.len()];
        for (cpus, ranks) in group_by(claims.iter().map(|cpus| (cpus, ()))) {
            self.cores_in(cpus).into_iter().for_each(|core| taken[core] += ranks.len());
        }
        if taken.iter().all(|&ranks| ranks == 0) {
            return None;
        }
        let mut pool = self.clone();
        pool.cores.iter_mut().zip(taken).for_each(|(core, taken)| core.taken = taken);
        pool.find_places();
        Some(pool)
    }

    fn cores_in(&self, cpus: &CpuSet) -> Vec<usize> {
        let mut found: Vec<usize> =
            cpus.iter().filter_map(|cpu| *self.core_of.get(cpu as usize)?).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    fn find_masks(&mut self) {
        let (mask_of_set, masks) =
            number_alike(self.cpu_sets.iter().map(|cpus| self.cores_in(cpus)));
        self.mask_of = self.cpu_set_of.iter().map(|&set| mask_of_set[set]).collect();
        let mask =
            |cores| PoolMask { cores, places: Vec::new(), ranks: Vec::new(), overlaps: false };
        self.masks = masks.into_iter().map(mask).collect();
        for (rank, &mask) in self.mask_of.iter().enumerate() {
            self.masks[mask].ranks.push(rank);
        }
    }

    fn find_places(&mut self) {
        let mut masks_of = vec![Vec::new(); self.cores.len()];
        for (i, mask) in self.masks.iter_mut().enumerate() {
            mask.cores.iter().for_each(|&core| masks_of[core].push(i));
            mask.places.clear();
        }
        let keys = self.cores.iter().zip(&masks_of);
        let keys = keys.map(|(core, masks)| (masks, core.zone, core.threads, core.taken));
        self.places.clear();
        for ((masks, zone, threads, taken), cores) in group_by(keys.zip(0..)) {
            for &mask in masks {
                self.masks[mask].places.push(self.places.len());
                self.masks[mask].overlaps |= masks.len() > 1;
            }
            self.places.push(Place { cores, zone, threads, taken });
        }
    }

    pub fn mask(&self, rank: usize) -> &PoolMask {
        &self.masks[self.mask_of[rank]]
    }

    /// The CPUs that a rank may use.
    pub fn cpus(&self, rank: usize) -> &CpuSet {
        &self.cpu_sets[self.cpu_set_of[rank]]
    }

    /// How many of these cores are in each zone, in the order of the zones.
    pub fn by_zone(&self, cores: impl IntoIterator<Item = usize>) -> Vec<(usize, usize)> {
        let mut counts = BTreeMap::new();
        for core in cores {
            *counts.entry(self.cores[core].zone).or_default() += 1;
        }
        counts.into_iter().collect()
    }
}

impl PoolMask {
    /// Whether it is one rank's, and no other rank may use any of its cores.
    pub fn is_private(&self) -> bool {
        self.ranks.len() == 1 && !self.overlaps
    }
}
