//! The planner: a pure function from a node, its ranks and a policy to one assignment a rank.
//!
//! It works in two stages, each a least-cost flow whose costs are the placement rules in order
//! (`docs/placement.md`): `choose` gives every rank its GPUs, and `cores` then gives it the
//! widest set of cores that keeps it as near. Nothing here reads a file, a clock or a variable.

mod assign;
mod capacity;
mod choose;
mod cores;
mod cost;
mod explain;
mod flow;
mod input;
mod linked;
mod pool;
mod slots;

use serde::{Deserialize, Serialize};

use crate::node::{CpuSet, Device, GpuIndex, Node};
pub use capacity::PlanError;
pub use explain::{Concern, Verdict};
pub use input::{Bind, Claimed, GpusPerRank, Neighbours, Policy, Prefer, RankResources};
pub use pool::Distance;

/// The most ranks that one node may have.
pub const MAX_RANKS: usize = 65_536;

/// Where every rank of one node goes.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// One for each rank, in the order given.
    pub assignments: Vec<Assignment>,
    /// Why each GPU of the node was chosen or passed over.
    pub verdicts: Vec<Verdict>,
    /// What the plan could not achieve.
    pub concerns: Vec<Concern>,
}

impl Plan {
    /// How many ranks a GPU has.
    pub fn load(&self, gpu: GpuIndex) -> usize {
        if let Verdict::Chosen(ranks, _) = self.verdicts[gpu.0] { ranks } else { 0 }
    }

    /// The most ranks that any GPU has.
    pub fn most_on_one_gpu(&self) -> usize {
        (0..self.verdicts.len()).map(|gpu| self.load(GpuIndex(gpu))).max().unwrap_or(0)
    }
}

/// One rank's share of the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Its GPUs; none if it falls back to the CPU.
    pub gpus: Vec<GpuIndex>,
    /// Its CPUs; none if the node's are unknown.
    pub cpus: CpuSet,
    /// How many cores those are.
    pub cores: usize,
    /// How many threads it should run: one a core, or its share of cores that unbound ranks have in common.
    pub threads: usize,
    /// The NUMA node that holds most of them.
    pub numa: Option<u32>,
    /// How far the farthest of them is from its GPUs.
    pub distance: Distance,
    /// Its NIC, by its place in the node's list.
    pub nic: Option<usize>,
}

/// Plans one node. The same input always gives the same plan.
pub fn plan(
    node: &Node,
    ranks: &[RankResources],
    policy: &Policy,
    neighbours: &Neighbours,
) -> Result<Plan, PlanError> {
    if ranks.len() > MAX_RANKS {
        return Err(PlanError::TooManyRanks(ranks.len()));
    }
    let capacities = capacity::of_node(node, ranks, policy, neighbours);
    let pool = pool::Pool::new(node, ranks, policy, neighbours);
    let gpus = choose::gpus(node, ranks, policy, &capacities, &pool)?;
    let mut assigned = cores::assign(&pool, gpus, policy);
    give_nics(node, &mut assigned.assignments);
    let (verdicts, concerns) = explain::review(node, policy, &capacities, &pool, &assigned);
    Ok(Plan { assignments: assigned.assignments, verdicts, concerns })
}

/// Each rank takes the NIC nearest to its GPU; of equally near ones, the least used.
fn give_nics(node: &Node, assignments: &mut [Assignment]) {
    let nearest = |gpu| {
        let strength = |nic: usize| node.links.strength(Device::Gpu(gpu), Device::Nic(nic));
        let working = (0..node.nics.len()).filter(|&nic| !node.nics[nic].down);
        let best = working.clone().map(strength).max();
        working.filter(|&nic| Some(strength(nic)) == best).collect::<Vec<_>>()
    };
    let choices: Vec<Vec<usize>> = node.gpu_indices().map(nearest).collect();
    let mut users = vec![0usize; node.nics.len()];
    // Those with the fewest choices go first, so that the others can make way.
    let mut order: Vec<&mut Assignment> =
        assignments.iter_mut().filter(|assignment| !assignment.gpus.is_empty()).collect();
    order.sort_by_key(|assignment| choices[assignment.gpus[0].0].len());
    for assignment in order {
        assignment.nic =
            choices[assignment.gpus[0].0].iter().copied().min_by_key(|&nic| users[nic]);
        assignment.nic.inspect(|&nic| users[nic] += 1);
    }
}

/// Sorts items into groups with equal keys. Groups and members keep the order of first appearance.
fn group_by<K: Clone + Eq + std::hash::Hash, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    let mut places = std::collections::HashMap::new();
    let mut last = 0;
    for (key, item) in items {
        // Neighbours nearly always match, which saves hashing the key.
        if groups.get(last).is_none_or(|(known, _)| *known != key) {
            last = *places.entry(key.clone()).or_insert(groups.len());
            if last == groups.len() {
                groups.push((key, Vec::new()));
            }
        }
        groups[last].1.push(item);
    }
    groups
}
