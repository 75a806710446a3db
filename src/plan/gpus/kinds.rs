//! Which GPUs each rank may have and how many it gets, or why the job cannot run.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::node::{GpuIndex, Node};
use crate::plan::capacity::{GpuCapacity, JobLoad};
use crate::plan::error::PlanError;
use crate::plan::groups::{group_by, number_alike};
use crate::plan::input::{GpusPerRank, MAX_KINDS, Policy, RankNeeds, RankResources};
use crate::plan::obstacle::Obstacle;
use crate::plan::weak::weak_gpus;
use crate::units::Mib;

/// With more components than this, they are spread over the GPUs only as a whole.
const MOST_COMPONENTS: usize = 32;

/// Ranks that want GPUs alike.
pub struct RankKind {
    pub ranks: Vec<usize>,
    pub usable: Vec<usize>,
    /// How many GPUs each of them gets.
    pub each: usize,
    pub need: Option<Mib>,
    /// Set if their component has to be spread over the GPUs by itself.
    pub component: Option<usize>,
}

/// The kinds of all ranks that get a GPU, those that need the most memory first.
pub struct RankKinds(pub Vec<RankKind>);

impl RankKinds {
    /// Also marks the GPUs that are passed over for being weak.
    pub fn new(
        node: &Node,
        ranks: &[RankResources],
        policy: &Policy,
        capacities: &mut [GpuCapacity],
    ) -> Result<RankKinds, PlanError> {
        let (view_of, views) = number_alike(ranks.iter().map(RankResources::choices));
        let needs = |rank: usize| RankNeeds {
            threads: None,
            interleaves: false,
            component: 0,
            ..ranks[rank].needs
        };
        let alike = group_by((0..ranks.len()).map(|rank| ((view_of[rank], needs(rank)), rank)));
        if alike.len() > MAX_KINDS {
            return Err(PlanError::TooManyKinds(alike.len()));
        }
        let alike: Vec<_> = alike.into_iter().filter(|((_, needs), _)| needs.wants_gpu()).collect();
        let offers: Vec<Vec<GpuIndex>> = alike
            .iter()
            .map(|((view, needs), _)| without_weak(node, views[*view], needs))
            .collect();
        mark_weak(node, alike.iter().map(|((view, _), _)| views[*view]), &offers, capacities);

        let component_of = components(ranks);
        let mut kinds = Vec::new();
        for (((view, needs), members), offered) in alike.iter().zip(offers) {
            let has_room = |gpu: &usize| {
                capacities[*gpu].obstacle.is_none() && capacities[*gpu].has_room_for(needs.gpu_mem)
            };
            let mut usable: Vec<usize> = offered.iter().map(|gpu| gpu.0).filter(has_room).collect();
            usable.sort_unstable();
            usable.dedup();
            if usable.is_empty() && policy.cpu_fallback {
                continue;
            }
            let each = match needs.gpus {
                GpusPerRank::Exactly(count) => count,
                GpusPerRank::UpTo(count) => count.min(usable.len()),
                GpusPerRank::Auto => {
                    let rivals = alike.iter().filter(|((other, _), _)| other == view);
                    let is_roomy = |gpu: &GpuCapacity| !gpu.nearly_full && !gpu.is_avoided;
                    let roomy = usable.iter().filter(|&&gpu| is_roomy(&capacities[gpu])).count();
                    automatic_count(
                        roomy,
                        rivals.map(|((_, needs), ranks)| (needs.gpus, ranks.len())),
                    )
                }
            };
            let each = each.max(1);
            if usable.len() < each {
                let shortage =
                    Shortage { node, visible: views[*view], needs, ranks: members.len(), each };
                return Err(shortage.error(usable.len(), capacities));
            }
            for (component, ranks) in
                group_by(members.iter().map(|&rank| (component_of[rank], rank)))
            {
                kinds.push(RankKind {
                    ranks,
                    usable: usable.clone(),
                    each,
                    need: needs.gpu_mem,
                    component,
                });
            }
        }
        kinds.sort_by_key(|kind| Reverse(kind.need));
        Ok(RankKinds(kinds))
    }

    /// What a choice of GPUs puts on each of `count`.
    pub fn loads(&self, gpus: &[Vec<GpuIndex>], count: usize) -> Vec<JobLoad> {
        let mut loads = vec![JobLoad::default(); count];
        for kind in &self.0 {
            for gpu in kind.ranks.iter().flat_map(|&rank| &gpus[rank]) {
                loads[gpu.0] = loads[gpu.0].with(1, kind.need);
            }
        }
        loads
    }

    /// A choice goes past a GPU's limit only when nothing else was found.
    pub fn check_limits(
        &self,
        gpus: &[Vec<GpuIndex>],
        capacities: &[GpuCapacity],
    ) -> Result<(), PlanError> {
        let mut loads = vec![JobLoad::default(); capacities.len()];
        let (mut excess, mut lacks_memory) = (0usize, false);
        for kind in &self.0 {
            for gpu in kind.ranks.iter().flat_map(|&rank| &gpus[rank]) {
                let (capacity, load) = (&capacities[gpu.0], loads[gpu.0].with(1, kind.need));
                if capacity.is_overfull(load) {
                    excess += 1;
                    lacks_memory |= capacity.missing_memory(load) > 0;
                } else {
                    loads[gpu.0] = load;
                }
            }
        }
        if excess == 0 {
            return Ok(());
        }
        let ranks: usize = self.0.iter().map(|kind| kind.ranks.len()).sum();
        let most_per_rank = self.0.iter().map(|kind| kind.each).max().unwrap_or(1);
        let fits = ranks.saturating_sub(excess.div_ceil(most_per_rank));
        let is_offered = |&(gpu, capacity): &(usize, &GpuCapacity)| {
            let is_usable = self.0.iter().any(|kind| kind.usable.binary_search(&gpu).is_ok());
            is_usable || matches!(capacity.obstacle, Some(Obstacle::Full(_)))
        };
        let offered = || capacities.iter().enumerate().filter(is_offered);
        if !lacks_memory {
            return Err(PlanError::Exclusive { ranks, gpus: offered().count(), fits });
        }
        let free = offered()
            .filter_map(|(i, capacity)| Some((GpuIndex(i), Obstacle::Full(capacity.free?))))
            .collect();
        let needs = group_by(self.0.iter().filter_map(|kind| Some((kind.need?, kind.ranks.len()))));
        let needs = needs.into_iter().map(|(need, counts)| (counts.iter().sum(), need)).collect();
        Err(PlanError::NoRoom { needs, fits, free })
    }
}

/// The GPUs of a view, less the weak ones unless the rank has named them or needs them to make up its number.
fn without_weak(node: &Node, visible: &[GpuIndex], needs: &RankNeeds) -> Vec<GpuIndex> {
    let weak = weak_gpus(node, visible);
    let wanted = match needs.gpus {
        GpusPerRank::Exactly(count) | GpusPerRank::UpTo(count) => count,
        GpusPerRank::Auto => 1,
    };
    if needs.has_named_gpus || wanted > visible.len() - weak.len() {
        return visible.to_vec();
    }
    visible.iter().copied().filter(|gpu| !weak.contains(gpu)).collect()
}

fn mark_weak<'a>(
    node: &Node,
    views: impl Iterator<Item = &'a Vec<GpuIndex>>,
    offers: &[Vec<GpuIndex>],
    capacities: &mut [GpuCapacity],
) {
    let mut is_passed_over = vec![false; capacities.len()];
    views.flatten().for_each(|gpu| is_passed_over[gpu.0] = true);
    offers.iter().flatten().for_each(|gpu| is_passed_over[gpu.0] = false);
    for (gpu, capacity) in capacities.iter_mut().enumerate() {
        if is_passed_over[gpu] && capacity.obstacle != Some(Obstacle::NotListed) {
            let gpu = &node.gpus[gpu];
            capacity.obstacle = if gpu.integrated {
                Some(Obstacle::Integrated)
            } else {
                gpu.total.map(Obstacle::Weak)
            };
        }
    }
}

/// Each rank's component, numbered from 0. A rank has none if it is all of its component, or if
/// that is all of the job.
fn components(ranks: &[RankResources]) -> Vec<Option<usize>> {
    let with_gpu = (0..ranks.len()).filter(|&rank| ranks[rank].needs.wants_gpu());
    let mut groups = group_by(with_gpu.map(|rank| (ranks[rank].needs.component, rank)));
    let is_coupled = groups.len() > 1;
    groups.retain(|(_, members)| members.len() > 1);
    if !is_coupled || groups.len() > MOST_COMPONENTS {
        return vec![None; ranks.len()];
    }
    let numbers: HashMap<u64, usize> =
        groups.iter().map(|(component, _)| *component).zip(0..).collect();
    ranks.iter().map(|rank| numbers.get(&rank.needs.component).copied()).collect()
}

/// `--gpus-per-rank auto`: an equal share of what the ranks with a fixed number leave. `rivals` are
/// the wishes of all ranks with the same view, each with its number of ranks.
fn automatic_count(gpus: usize, rivals: impl Iterator<Item = (GpusPerRank, usize)>) -> usize {
    let (mut left, mut sharers) = (gpus, 0);
    for (wish, ranks) in rivals {
        match wish {
            GpusPerRank::Exactly(count) | GpusPerRank::UpTo(count) => {
                left = left.saturating_sub(count * ranks)
            }
            GpusPerRank::Auto => sharers += ranks,
        }
    }
    left / sharers
}

/// Ranks that can use fewer GPUs than each of them needs.
struct Shortage<'a> {
    node: &'a Node,
    visible: &'a [GpuIndex],
    needs: &'a RankNeeds,
    ranks: usize,
    each: usize,
}

impl Shortage<'_> {
    fn error(&self, usable: usize, capacities: &[GpuCapacity]) -> PlanError {
        let obstacle = |(i, capacity): (usize, &GpuCapacity)| {
            let obstacle = match capacity.obstacle {
                Some(obstacle @ (Obstacle::NotListed | Obstacle::Unserved)) => obstacle,
                _ if !self.visible.contains(&GpuIndex(i)) => {
                    Obstacle::of_unseen(self.node, GpuIndex(i), self.visible)
                }
                None if !capacity.has_room_for(self.needs.gpu_mem) => {
                    Obstacle::Full(capacity.free?)
                }
                obstacle => obstacle?,
            };
            Some((GpuIndex(i), obstacle))
        };
        let obstacles: Vec<_> = capacities.iter().enumerate().filter_map(obstacle).collect();
        let free: Vec<_> = obstacles
            .iter()
            .copied()
            .filter(|(_, obstacle)| matches!(obstacle, Obstacle::Full(_)))
            .collect();
        match self.needs.gpu_mem {
            Some(need) if usable + free.len() >= self.each => {
                PlanError::NoRoom { needs: vec![(self.ranks, need)], fits: 0, free }
            }
            _ if usable == 0 => PlanError::NoGpu(obstacles),
            _ => PlanError::TooFewGpus { wanted: self.each, usable },
        }
    }
}
