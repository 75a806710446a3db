//! Rule 6: of GPUs that are otherwise equal, take those that are best connected.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::assign::{GPU, Share};
use crate::node::{Device, GpuIndex, Node};

/// How many GPUs are tried as the start of a well-connected set.
const MAX_STARTS: usize = 16;

fn attraction(node: &Node, gpu: usize, set: &[usize]) -> u32 {
    set.iter()
        .map(|&other| node.links.strength(Device::Gpu(GpuIndex(gpu)), Device::Gpu(GpuIndex(other))))
        .sum()
}

/// The candidate that is best connected to `set`; the lowest of equals.
fn closest(node: &Node, candidates: impl Iterator<Item = usize>, set: &[usize]) -> Option<usize> {
    candidates.min_by_key(|&gpu| (Reverse(attraction(node, gpu, set)), gpu))
}

/// Runs `solve`, which takes each GPU's place in a last tie-break and returns each GPU's load,
/// with the tie-break that leaves the job on the best-connected GPUs.
pub fn best_connected<T>(
    node: &Node,
    usable: &[usize],
    solve: impl Fn(&[usize]) -> (Vec<usize>, T),
) -> (Vec<usize>, T) {
    let used = |loads: &[usize]| -> Vec<usize> {
        usable.iter().copied().filter(|&gpu| loads[gpu] > 0).collect()
    };
    let score =
        |set: &[usize]| (0..set.len()).map(|i| attraction(node, set[i], &set[..i])).sum::<u32>();
    let mut best = solve(&(0..node.gpus.len()).collect::<Vec<_>>());
    let count = used(&best.0).len();
    if count < 2 || count == usable.len() {
        return best;
    }
    for &start in usable.iter().take(MAX_STARTS) {
        let (mut chain, mut preference) = (vec![start], vec![0; node.gpus.len()]);
        loop {
            let rest = usable.iter().copied().filter(|gpu| !chain.contains(gpu));
            let Some(next) = closest(node, rest, &chain[..chain.len().min(count)]) else { break };
            preference[next] = chain.len();
            chain.push(next);
        }
        let attempt = solve(&preference);
        if score(&used(&attempt.0)) > score(&used(&best.0)) {
            best = attempt;
        }
    }
    best
}

/// Deals one class's shares to its ranks, `each` different GPUs per rank, connected ones together.
pub fn bundle(node: &Node, shares: &[Share], ranks: usize, each: usize) -> Vec<Vec<GpuIndex>> {
    let mut left: BTreeMap<usize, usize> = BTreeMap::new();
    shares.iter().for_each(|share| *left.entry(share.items[GPU]).or_default() += share.units);
    let mut sets = Vec::new();
    for waiting in (1..=ranks).rev() {
        // A GPU with a unit for every waiting rank cannot be put off.
        let mut set: Vec<usize> =
            left.iter().filter(|(_, units)| **units == waiting).map(|(gpu, _)| *gpu).collect();
        while set.len() < each {
            let rest = left.keys().copied().filter(|gpu| !set.contains(gpu));
            let Some(next) = closest(node, rest, &set) else { break };
            set.push(next);
        }
        left.retain(|gpu, units| {
            *units -= usize::from(set.contains(gpu));
            *units > 0
        });
        set.sort_unstable();
        sets.push(set.into_iter().map(GpuIndex).collect());
    }
    sets
}
