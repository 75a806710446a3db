//! The planner against a search of every possible placement, on small random nodes.

use gpurun::internal::node::{Core, Gpu};
use gpurun::internal::plan::{Assignment, Bind, GpusPerRank, Plan, Prefer};
use proptest::prelude::*;

use super::cases::*;

/// One rank's GPUs and cores, as bit sets. Core N is CPU N.
#[derive(Clone, Copy)]
struct Choice {
    gpus: u32,
    cores: u32,
}

fn bits(numbers: impl IntoIterator<Item = usize>) -> u32 {
    numbers.into_iter().fold(0, |set, number| set | 1 << number)
}

fn subsets(of: u32, size: usize) -> Vec<u32> {
    (0..=of).filter(|set| set & !of == 0 && set.count_ones() as usize == size).collect()
}

/// The rules, worked out for one case from its description alone.
struct Oracle<'a> {
    case: &'a Case,
    masks: Vec<u32>,
    /// For each set of GPUs: the cores that are their own, those on their NUMA nodes, and those on their sockets.
    reach: Vec<[u32; 3]>,
    /// For each set of GPUs, how many pairs in it lack an NVLink.
    unlinked: Vec<usize>,
}

impl<'a> Oracle<'a> {
    fn new(case: &'a Case) -> Oracle<'a> {
        let (node, ranks) = (&case.node, &case.job.ranks);
        let mut masks: Vec<u32> =
            ranks.iter().map(|rank| bits(rank.cpus.iter().map(|cpu| cpu as usize))).collect();
        if case.job.policy.bind == Bind::Deal {
            masks = vec![masks.iter().fold(0, |all, mask| all | mask); ranks.len()];
        }
        let reach = |gpus: u32| {
            let cores = |is_inside: fn(&Gpu, &Core) -> bool| {
                bits((0..node.cores.len()).filter(|&core| {
                    members(gpus).any(|gpu| is_inside(&node.gpus[gpu], &node.cores[core]))
                }))
            };
            [
                cores(|gpu, core| core.cpus.is_subset(gpu.cpus.as_ref().unwrap())),
                cores(|gpu, core| gpu.numa == core.numa),
                cores(|gpu, core| gpu.numa.map(|numa| numa / 2) == core.socket),
            ]
        };
        let devices = node.devices();
        let unlinked = |gpus: u32| {
            let pairs = members(gpus).flat_map(|a| members(gpus).map(move |b| (a, b)));
            pairs.filter(|&(a, b)| node.links.get(devices[a], devices[b]).is_none()).count()
        };
        let sets = 0..1 << node.gpus.len();
        Oracle {
            case,
            masks,
            reach: sets.clone().map(reach).collect(),
            unlinked: sets.map(unlinked).collect(),
        }
    }

    /// What the planner chose, after checking that each rank got what it may and must.
    fn choices(&self, plan: &Plan) -> Vec<Choice> {
        let choice = |(rank, assignment): (usize, &Assignment)| {
            let gpus = bits(assignment.gpus.iter().map(|gpu| gpu.0));
            let cores = bits(assignment.cpus.iter().map(|cpu| cpu as usize));
            assert!(
                self.gpu_sets(rank).contains(&gpus) && cores != 0 && cores & !self.masks[rank] == 0
            );
            assert!(
                self.case.job.ranks[rank].needs.cores.is_none()
                    || self.core_sets(rank).contains(&cores)
            );
            Choice { gpus, cores }
        };
        plan.assignments.iter().enumerate().map(choice).collect()
    }

    fn gpu_sets(&self, rank: usize) -> Vec<u32> {
        let rank = &self.case.job.ranks[rank];
        let GpusPerRank::Exactly(count) = rank.needs.gpus else { unreachable!() };
        subsets(bits(rank.gpus.iter().map(|gpu| gpu.0)), count)
    }

    fn core_sets(&self, rank: usize) -> Vec<u32> {
        let width = self.case.job.ranks[rank].needs.cores.unwrap_or(1);
        subsets(self.masks[rank], width.min(self.masks[rank].count_ones() as usize))
    }

    /// How uneven the job and its components are, and its missing links; `None` if it does not fit.
    fn gpu_score(&self, gpus: &[u32]) -> Option<[usize; 3]> {
        let (mut uneven, mut uneven_components) = (0, 0);
        for (index, gpu) in self.case.node.gpus.iter().enumerate() {
            let users = || {
                self.case
                    .job
                    .ranks
                    .iter()
                    .zip(gpus)
                    .filter(|(_, gpus)| *gpus >> index & 1 == 1)
                    .map(|(rank, _)| rank.needs)
            };
            if users().map(|needs| needs.gpu_mem.unwrap().0).sum::<u64>() > gpu.free.unwrap().0 {
                return None;
            }
            uneven += users().count().pow(2);
            uneven_components += users()
                .map(|one| users().filter(|other| other.component == one.component).count())
                .sum::<usize>();
        }
        Some([uneven, uneven_components, gpus.iter().map(|&set| self.unlinked[set as usize]).sum()])
    }

    /// How much cores are shared, and how many are outside each reach of their rank's GPUs.
    /// A rank without `-c` counts once, by its farthest core.
    fn core_score(&self, choices: &[Choice]) -> [usize; 4] {
        let mut score = [0; 4];
        for (rank, choice) in choices.iter().enumerate() {
            score[0] += choices[..rank]
                .iter()
                .map(|other| (other.cores & choice.cores).count_ones() as usize)
                .sum::<usize>();
            let most = self.case.job.ranks[rank].needs.cores.unwrap_or(1);
            for level in (0..3).filter(|_| choice.gpus != 0) {
                let outside = choice.cores & !self.reach[choice.gpus as usize][level];
                score[1 + level] += most.min(outside.count_ones() as usize);
                // Each of several GPUs should also be within reach of the rank's mask.
                if choice.gpus.count_ones() > 1 {
                    let is_out = |&gpu: &usize| self.reach[1 << gpu][level] & self.masks[rank] == 0;
                    score[1 + level] += members(choice.gpus).filter(is_out).count();
                }
            }
        }
        score
    }

    /// The rules in their order, lower being better. Only the number of near cores counts for wide
    /// ranks, since their shape comes before the other distances.
    fn score(&self, gpu_score: [usize; 3], choices: &[Choice]) -> [usize; 7] {
        let ([uneven, components, links], [shared, far, mut off_node, mut off_socket]) =
            (gpu_score, self.core_score(choices));
        if self.case.job.ranks.iter().any(|rank| rank.needs.cores.is_some()) {
            (off_node, off_socket) = (0, 0);
        }
        match self.case.job.policy.prefer {
            Prefer::Locality if self.case.job.ranks[0].needs.cores.is_some() => {
                [shared, far, 0, 0, 0, 0, 0]
            }
            Prefer::Locality => [shared, far, off_node, off_socket, uneven, components, links],
            _ => [uneven, components, links, shared, far, off_node, off_socket],
        }
    }

    fn best(&self) -> Option<[usize; 7]> {
        let ranks = 0..self.masks.len();
        let gpu_sets: Vec<_> = ranks.clone().map(|rank| self.gpu_sets(rank)).collect();
        let core_sets: Vec<_> = ranks.map(|rank| self.core_sets(rank)).collect();
        let core_choices = combinations(&core_sets);
        let with_gpus = |gpus: Vec<u32>| {
            let gpu_score = self.gpu_score(&gpus)?;
            core_choices.iter().map(|cores| self.score(gpu_score, &paired(&gpus, cores))).min()
        };
        combinations(&gpu_sets).into_iter().filter_map(with_gpus).min()
    }

    fn check(&self) {
        let planned = self.case.job.plan(&self.case.node);
        assert_eq!(planned, self.case.job.plan(&self.case.node));
        let score = planned.as_ref().ok().map(|plan| {
            let choices = self.choices(plan);
            let gpus: Vec<u32> = choices.iter().map(|choice| choice.gpus).collect();
            self.score(self.gpu_score(&gpus).expect("the plan fits"), &choices)
        });
        assert_eq!(score, self.best(), "{planned:?}");
    }

    /// The far cores, and then the sockets, NUMA nodes and caches that the ranks span.
    fn shape_score(&self, choices: &[Choice]) -> [usize; 4] {
        let spans = |part: fn(&Core) -> Option<u32>| {
            let of_rank = |choice: &Choice| {
                bits(
                    members(choice.cores)
                        .map(|core| part(&self.case.node.cores[core]).unwrap() as usize),
                )
            };
            choices.iter().map(|choice| of_rank(choice).count_ones() as usize).sum()
        };
        [
            self.core_score(choices)[1],
            spans(|core| core.socket),
            spans(|core| core.numa),
            spans(|core| core.l3),
        ]
    }

    /// The best of all ways to give the later ranks cores of their own.
    fn best_shape(&self, choices: &mut [Choice], done: usize) -> Option<[usize; 4]> {
        if done == choices.len() {
            return Some(self.shape_score(choices));
        }
        let free =
            choices[..done].iter().fold(self.masks[done], |free, choice| free & !choice.cores);
        let sets = subsets(free, choices[done].cores.count_ones() as usize);
        let attempt = |cores| {
            choices[done].cores = cores;
            self.best_shape(choices, done + 1)
        };
        sets.into_iter().filter_map(attempt).min()
    }
}

/// Every way to take one of each list.
fn combinations(lists: &[Vec<u32>]) -> Vec<Vec<u32>> {
    lists.iter().fold(vec![Vec::new()], |starts, list| {
        starts
            .iter()
            .flat_map(|start| list.iter().map(move |&last| [&start[..], &[last]].concat()))
            .collect()
    })
}

fn paired(gpus: &[u32], cores: &[u32]) -> Vec<Choice> {
    gpus.iter().zip(cores).map(|(&gpus, &cores)| Choice { gpus, cores }).collect()
}

proptest! {
    #![proptest_config(seeded(std::env::var("GPURUN_ORACLE_CASES").map_or(600, |cases| cases.parse().unwrap())))]

    #[test]
    fn no_placement_of_plain_ranks_is_better(case in cases(5, 3, 4, needs(Just(None), Just(1), Just(1), 1))) {
        Oracle::new(&case).check();
    }

    #[test]
    fn no_placement_of_wide_ranks_is_better(case in cases(5, 3, 3, needs(widths(), Just(1), Just(1), 1))) {
        Oracle::new(&case).check();
    }

    #[test]
    fn no_placement_of_mixed_components_is_better(case in cases(4, 3, 4, needs(widths(), 0..2usize, 1..4u64, 2))) {
        Oracle::new(&case).check();
    }

    #[test]
    fn no_placement_with_several_gpus_per_rank_is_better(mut case in cases(4, 4, 3, needs(widths(), 1..4usize, 1..3u64, 2))) {
        for rank in &mut case.job.ranks {
            let GpusPerRank::Exactly(count) = rank.needs.gpus else { unreachable!() };
            rank.needs.gpus = GpusPerRank::Exactly(count.min(rank.gpus.len()));
        }
        Oracle::new(&case).check();
    }

    #[test]
    fn no_shapes_are_more_compact(case in packings()) {
        let oracle = Oracle::new(&case);
        let plan = case.job.plan(&case.node).unwrap();
        let mut choices = oracle.choices(&plan);
        prop_assert_eq!(oracle.core_score(&choices)[0], 0);
        prop_assert_eq!(Some(oracle.shape_score(&choices)), oracle.best_shape(&mut choices, 0), "{:?}", plan);
    }
}
