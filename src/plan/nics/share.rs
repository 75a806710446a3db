//! Dividing equally near adapters among the ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::nearness::NicPlaces;
use crate::node::Node;
use crate::plan::output::Assignment;

/// Adapters that are equally good for some ranks.
struct NicGroup {
    nics: Vec<usize>,
    takers: Vec<Taker>,
}

struct Taker {
    rank: usize,
    /// Whether the group is that of the rank's first GPU, whose adapter goes first in its list.
    is_first: bool,
}

/// Gives each rank the least used of each of its groups, and the rest too if there are enough.
pub fn out(node: &Node, nics: &[usize], assignments: &mut [Assignment]) {
    let mut groups = groups(node, nics, assignments);
    // Those with the fewest choices go first, so that the others can make way.
    groups.sort_by_key(|group| group.nics.len());
    let node_has_spare = nics.len() > assignments.len();
    let mut users = vec![0usize; node.nics.len()];
    for group in groups {
        let gives_all = node_has_spare || group.nics.len() > group.takers.len();
        let mut by_use: BinaryHeap<_> =
            group.nics.iter().map(|&nic| Reverse((users[nic], nic))).collect();
        for taker in &group.takers {
            let Some(mut least_used) = by_use.peek_mut() else { break };
            let Reverse((_, nic)) = *least_used;
            users[nic] += 1;
            *least_used = Reverse((users[nic], nic));
            let own = &mut assignments[taker.rank].nics;
            own.insert(if taker.is_first { 0 } else { own.len() }, nic);
            if gives_all {
                own.extend(&group.nics);
            }
        }
    }
    for assignment in assignments.iter_mut().filter(|assignment| assignment.nics.len() > 1) {
        let first = assignment.nics[0];
        assignment.nics.sort_unstable_by_key(|&nic| (nic != first, nic));
        assignment.nics.dedup();
    }
}

fn groups(node: &Node, nics: &[usize], assignments: &[Assignment]) -> Vec<NicGroup> {
    let places = NicPlaces::new(node, nics);
    let mut groups: Vec<NicGroup> = Vec::new();
    let mut by_nics = BTreeMap::new();
    let mut find = |groups: &mut Vec<NicGroup>, nics: Vec<usize>| {
        *by_nics.entry(nics).or_insert_with_key(|nics| {
            groups.push(NicGroup { nics: nics.clone(), takers: Vec::new() });
            groups.len() - 1
        })
    };
    let mut of_gpu = vec![None; node.gpus.len()];
    let mut of_cpus = BTreeMap::new();
    for (rank, assignment) in assignments.iter().enumerate() {
        for (place, &gpu) in assignment.gpus.iter().enumerate() {
            let group =
                *of_gpu[gpu.0].get_or_insert_with(|| find(&mut groups, places.nearest_to_gpu(gpu)));
            let takers = &mut groups[group].takers;
            if takers.last().is_none_or(|last| last.rank != rank) {
                takers.push(Taker { rank, is_first: place == 0 });
            }
        }
        if assignment.gpus.is_empty() {
            let group = *of_cpus
                .entry(&assignment.cpus)
                .or_insert_with(|| find(&mut groups, places.nearest_to_cpus(&assignment.cpus)));
            groups[group].takers.push(Taker { rank, is_first: true });
        }
    }
    groups
}
