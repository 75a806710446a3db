//! What a job needs of the GPUs, going by the plan that it would get on the idle node.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::Want;
use crate::node::{ComputeMode, GpuIndex, Node};
use crate::plan::{Assignment, GpusPerRank, Plan, RankResources};

/// With `needs_every_gpu`, the ranks may not be packed onto fewer GPUs when memory is short.
pub fn of(node: &Node, ranks: &[RankResources], idle: &Plan, needs_every_gpu: bool) -> Vec<Want> {
    let mut alike: BTreeMap<&[GpuIndex], Vec<(&RankResources, &Assignment)>> = BTreeMap::new();
    for (rank, assignment) in ranks.iter().zip(&idle.assignments) {
        if !assignment.gpus.is_empty() {
            alike.entry(rank.choices()).or_default().push((rank, assignment));
        }
    }
    let want = |(choices, members): (&[GpuIndex], Vec<(&RankResources, &Assignment)>)| {
        let usable = || choices.iter().filter(|gpu| idle.can_use(**gpu)).map(|gpu| node.gpu(*gpu));
        let used: BTreeSet<_> = members.iter().flat_map(|(_, given)| &given.gpus).collect();
        let counts = || members.iter().map(|(rank, given)| least_gpus(rank, given));
        let cannot_pack = needs_every_gpu || usable().any(|gpu| gpu.mode == ComputeMode::Exclusive);
        Want {
            gpus: usable().filter_map(|gpu| gpu.key()).collect(),
            spread: used.len(),
            at_least: if cannot_pack { used.len() } else { counts().max().unwrap_or(1) },
            ranks: members.len(),
            // Waiting brings no more memory than the idle node has.
            uses: if idle.is_tight() { used.len() } else { counts().sum() },
            need_mib: members.iter().filter_map(|(rank, _)| rank.needs.gpu_mem).max(),
        }
    };
    alike.into_iter().map(want).collect()
}

fn least_gpus(rank: &RankResources, on_idle_node: &Assignment) -> usize {
    if rank.needs.gpus == GpusPerRank::Auto { 1 } else { on_idle_node.gpus.len() }
}
