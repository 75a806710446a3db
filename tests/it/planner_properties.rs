//! The planner against a search of every possible placement, on small random nodes.

use gpurun::CpuSet;
use gpurun::internal::Mib;
use gpurun::internal::node::{Core, Gpu, GpuIndex, Node};
use gpurun::internal::plan::{Bind, GpusPerRank, Neighbours, Policy, Prefer, RankResources, plan};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const NEED: u64 = 1024;

#[derive(Clone, Debug)]
struct Case {
    node: Node,
    ranks: Vec<RankResources>,
    policy: Policy,
}

/// Up to 5 cores on uneven NUMA nodes, 3 GPUs and 4 ranks, with any masks.
fn cases() -> impl Strategy<Value = Case> {
    let cores = prop::collection::vec(0..3u32, 1..=5);
    let gpus = prop::collection::vec((any::<prop::sample::Index>(), any::<bool>(), 1..5u64), 1..=3);
    let masks = || prop_oneof![Just(255u32), 1..32u32, (0..5u32).prop_map(|bit| 1 << bit)];
    let ranks = prop::collection::vec((masks(), masks()), 1..=4);
    (cores, gpus, ranks, any::<bool>(), any::<bool>()).prop_map(
        |(homes, gpus, ranks, deal, locality)| {
            let core = |(cpu, &numa): (usize, &u32)| Core {
                cpus: CpuSet::from_iter([cpu]),
                numa: Some(numa),
                socket: Some(numa / 2),
                l3: None,
            };
            let gpu = |&(core, whole_node, room): &(prop::sample::Index, bool, u64)| {
                let own = core.index(homes.len());
                let cpus = (0..homes.len())
                    .filter(|&cpu| cpu == own || (whole_node && homes[cpu] == homes[own]))
                    .collect();
                Gpu {
                    cpus: Some(cpus),
                    numa: Some(homes[own]),
                    free: Some(Mib(room * NEED)),
                    ..Gpu::default()
                }
            };
            let members = |mask: u32, count: usize| {
                let chosen: Vec<usize> = (0..count).filter(|bit| mask >> bit & 1 == 1).collect();
                if chosen.is_empty() { vec![mask as usize % count] } else { chosen }
            };
            let rank = |&(cpus, visible)| RankResources {
                cpus: members(cpus, homes.len()).into_iter().collect(),
                gpus: members(visible, gpus.len()).into_iter().map(GpuIndex).collect(),
            };
            Case {
                node: Node {
                    cores: homes.iter().enumerate().map(core).collect(),
                    gpus: gpus.iter().map(gpu).collect(),
                    ..Node::default()
                },
                ranks: ranks.iter().map(rank).collect(),
                policy: Policy {
                    bind: if deal { Bind::Deal } else { Bind::Narrow },
                    prefer: if locality { Prefer::Locality } else { Prefer::Balance },
                    gpu_mem: Some(Mib(NEED)),
                    ..Policy::default()
                },
            }
        },
    )
}

impl Case {
    fn mask(&self, rank: usize) -> CpuSet {
        if self.policy.bind == Bind::Deal {
            CpuSet::union(self.ranks.iter().map(|rank| &rank.cpus))
        } else {
            self.ranks[rank].cpus.clone()
        }
    }

    /// Rules 2 to 4 in their order, lower being better; `None` if rule 1 is broken.
    fn score(&self, assignments: &[(usize, CpuSet)]) -> Option<[usize; 5]> {
        let node = &self.node;
        let load = |gpu| assignments.iter().filter(|assignment| assignment.0 == gpu).count();
        let is_overfull = |gpu: usize| Mib(load(gpu) as u64 * NEED) > node.gpus[gpu].free.unwrap();
        if (0..node.gpus.len()).any(is_overfull) {
            return None;
        }
        let uneven = (0..node.gpus.len()).map(|gpu| load(gpu).pow(2)).sum();
        let pairs = |users: usize| users * users.saturating_sub(1);
        let users = |core: &Core| {
            assignments.iter().filter(|(_, cpus)| cpus.intersects(&core.cpus)).count()
        };
        let shared = node.cores.iter().map(|core| pairs(users(core))).sum();
        let outside = |inside: &dyn Fn(&Gpu, &Core) -> bool| {
            assignments
                .iter()
                .filter(|(gpu, cpus)| {
                    !cpus.iter().all(|cpu| inside(&node.gpus[*gpu], &node.cores[cpu as usize]))
                })
                .count()
        };
        let not_own = outside(&|gpu, core| core.cpus.is_subset(gpu.cpus.as_ref().unwrap()));
        let off_node = outside(&|gpu, core| gpu.numa == core.numa);
        let off_socket = outside(&|gpu, core| gpu.numa.map(|numa| numa / 2) == core.socket);
        Some(match self.policy.prefer {
            Prefer::Locality => [shared, not_own, off_node, off_socket, uneven],
            _ => [uneven, shared, not_own, off_node, off_socket],
        })
    }

    fn best(&self, assignments: &mut Vec<(usize, CpuSet)>) -> Option<[usize; 5]> {
        let Some(rank) = self.ranks.get(assignments.len()) else { return self.score(assignments) };
        let mask = self.mask(assignments.len());
        let options = rank
            .gpus
            .iter()
            .flat_map(|gpu| mask.iter().map(|cpu| (gpu.0, CpuSet::from_iter([cpu]))));
        let attempt = |assignment| {
            assignments.push(assignment);
            let best = self.best(assignments);
            assignments.pop();
            best
        };
        options.filter_map(attempt).min()
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_placement_is_better(case in cases()) {
        let planned = plan(&case.node, &case.ranks, &case.policy, &Neighbours::default());
        prop_assert_eq!(&planned, &plan(&case.node, &case.ranks, &case.policy, &Neighbours::default()));
        let assignments: Option<Vec<_>> = planned.ok().map(|plan| {
            plan.assignments.into_iter().map(|one| (one.gpus[0].0, one.cpus)).collect()
        });
        for (rank, (gpu, cpus)) in assignments.iter().flatten().enumerate() {
            prop_assert!(case.ranks[rank].gpus.contains(&GpuIndex(*gpu)) && !cpus.is_empty() && cpus.is_subset(&case.mask(rank)));
        }
        let score = assignments.map(|assignments| case.score(&assignments).expect("the plan fits"));
        prop_assert_eq!(score, case.best(&mut Vec::new()));
    }

    #[test]
    fn wide_ranks_with_several_gpus_keep_to_what_they_may_use(case in cases(), cores in 1..4usize, each in 1..3usize) {
        let policy = Policy { cores: Some(cores), gpus_per_rank: GpusPerRank::UpTo(each), gpu_mem: None, ..case.policy.clone() };
        let planned = plan(&case.node, &case.ranks, &policy, &Neighbours::default()).unwrap();
        for (rank, assignment) in planned.assignments.iter().enumerate() {
            let (mask, visible) = (case.mask(rank), &case.ranks[rank].gpus);
            prop_assert!(assignment.cpus.is_subset(&mask) && assignment.cpus.len() == cores.min(mask.len()));
            prop_assert!(assignment.gpus.len() == each.min(visible.len()) && assignment.gpus.is_sorted_by(|a, b| a < b));
            prop_assert!(assignment.gpus.iter().all(|gpu| visible.contains(gpu)));
        }
    }
}
