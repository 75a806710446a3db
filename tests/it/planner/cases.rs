//! Small random nodes and jobs.

use gpurun::CpuSet;
use gpurun::internal::Mib;
use gpurun::internal::node::{Core, Gpu, GpuIndex, Node};
use gpurun::internal::plan::{Bind, GpusPerRank, Prefer, RankNeeds};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::jobs::PlannerJob;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

const GIB: u64 = 1024;

#[derive(Clone, Debug)]
pub struct Case {
    pub node: Node,
    pub job: PlannerJob,
}

pub fn members(set: u32) -> impl Iterator<Item = usize> + Clone {
    (0..32 - set.leading_zeros() as usize).filter(move |bit| set >> bit & 1 == 1)
}

/// Cores in the given caches. Two caches make a NUMA node, and two of those a socket.
fn cores(caches: &[u32]) -> Vec<Core> {
    let core = |(cpu, &l3): (usize, &u32)| Core {
        cpus: CpuSet::from_iter([cpu]),
        l3: Some(l3),
        numa: Some(l3 / 2),
        socket: Some(l3 / 4),
        slow: false,
    };
    caches.iter().enumerate().map(core).collect()
}

/// A GPU next to one core, or to all of that core's NUMA node.
fn gpu(cores: &[Core], core: Index, whole_node: bool, free: u64) -> Gpu {
    let own = core.index(cores.len());
    let is_near = |&cpu: &usize| cpu == own || (whole_node && cores[cpu].numa == cores[own].numa);
    let cpus = Some((0..cores.len()).filter(is_near).collect());
    Gpu { cpus, numa: cores[own].numa, free: Some(Mib(free * GIB)), ..Gpu::default() }
}

/// Uneven nodes with random NVLinks, and ranks with any masks.
pub fn cases(
    most_cores: usize,
    most_gpus: usize,
    most_ranks: usize,
    needs: impl Strategy<Value = RankNeeds>,
) -> impl Strategy<Value = Case> {
    let caches = prop::collection::vec(0..6u32, 1..=most_cores);
    let gpus = prop::collection::vec((any::<Index>(), any::<bool>(), 1..6u64), 1..=most_gpus);
    let masks = || prop_oneof![Just(255u32), 1..32u32, (0..5u32).prop_map(|bit| 1 << bit)];
    let ranks = prop::collection::vec((masks(), masks(), needs), 1..=most_ranks);
    (caches, gpus, any::<u16>(), ranks, any::<bool>(), any::<bool>()).prop_map(
        |(caches, gpus, linked, ranks, deal, locality)| {
            let mut node = Node { cores: cores(&caches), ..Node::default() };
            node.gpus = gpus
                .iter()
                .map(|&(core, whole, free)| gpu(&node.cores, core, whole, free))
                .collect();
            let devices = node.devices();
            for pair in members(linked.into())
                .filter(|pair| pair / 4 < pair % 4 && pair % 4 < devices.len())
            {
                node.links.set(devices[pair / 4], devices[pair % 4], "NV4".parse().unwrap());
            }
            let within = |mask: u32, count: usize| match mask % (1 << count) {
                0 => members(1 << (mask as usize % count)),
                mask => members(mask),
            };
            let mut job = PlannerJob::anywhere(&node, ranks.len());
            for (rank, (cpus, visible, needs)) in job.ranks.iter_mut().zip(ranks) {
                rank.cpus = within(cpus, caches.len()).collect();
                rank.gpus = within(visible, gpus.len()).map(GpuIndex).collect();
                rank.needs = needs;
            }
            job.policy.bind = if deal { Bind::Deal } else { Bind::Narrow };
            job.policy.prefer = if locality { Prefer::Locality } else { Prefer::Balance };
            Case { node, job }
        },
    )
}

pub fn needs(
    cores: impl Strategy<Value = Option<usize>>,
    gpus: impl Strategy<Value = usize>,
    memory: impl Strategy<Value = u64>,
    components: u64,
) -> impl Strategy<Value = RankNeeds> {
    (cores, gpus, memory, 0..components).prop_map(|(cores, gpus, memory, component)| RankNeeds {
        cores,
        gpus: GpusPerRank::Exactly(gpus),
        gpu_mem: Some(Mib(memory * GIB)),
        component,
        ..RankNeeds::default()
    })
}

/// Ranks of any widths that fit on a node of up to 9 cores, whose GPUs are next to whole NUMA nodes.
pub fn packings() -> impl Strategy<Value = Case> {
    let caches = prop::collection::vec(0..6u32, 4..=9);
    let gpus = prop::collection::vec(any::<Index>(), 1..=3);
    let ranks =
        prop::collection::vec(needs((1..5usize).prop_map(Some), 0..2usize, Just(1), 1), 2..=4);
    (caches, gpus, ranks).prop_map(|(caches, gpus, mut ranks)| {
        let mut node = Node { cores: cores(&caches), ..Node::default() };
        node.gpus = gpus.into_iter().map(|core| gpu(&node.cores, core, true, 8)).collect();
        while ranks.iter().map(|needs| needs.cores.unwrap()).sum::<usize>() > caches.len() {
            ranks.pop();
        }
        let mut job = PlannerJob::anywhere(&node, ranks.len());
        job.ranks.iter_mut().zip(ranks).for_each(|(rank, needs)| rank.needs = needs);
        Case { node, job }
    })
}

pub fn widths() -> impl Strategy<Value = Option<usize>> {
    (1..4usize).prop_map(Some)
}
