//! How many of a step's ranks go on each of the job's nodes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::site::start::Layout;

/// One node of the job.
#[derive(Clone, Copy, Debug)]
pub struct NodeCapacity {
    pub gpus: usize,
    /// How many ranks its CPUs have room for.
    pub slots: usize,
    /// The ranks that the job's other launches have on it.
    pub taken: usize,
}

/// Orders nodes by how well they suit one more rank. The least is the best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Burden {
    lacks_gpu: bool,
    lacks_cpu: bool,
    ranks_per_million_gpus: u64,
    gpus: Reverse<usize>,
    index: usize,
}

fn burden(nodes: &[NodeCapacity], index: usize, ranks: usize, is_alone: bool) -> Burden {
    let node = nodes[index];
    // Launches side by side do not wait for each other, so there a free GPU counts for more than a CPU.
    let room = if is_alone { node.slots } else { node.slots.max(node.gpus) };
    Burden {
        lacks_gpu: node.gpus == 0,
        lacks_cpu: node.taken + ranks >= room,
        ranks_per_million_gpus: (node.taken + ranks) as u64 * 1_000_000 / node.gpus.max(1) as u64,
        gpus: Reverse(node.gpus),
        index,
    }
}

/// Gives each rank to the node with the fewest ranks for its GPUs, among those with a CPU left.
pub fn spread(nodes: &[NodeCapacity], layout: &Layout) -> Vec<usize> {
    let is_alone = nodes.iter().all(|node| node.taken == 0);
    let mut counts = vec![0; nodes.len()];
    let mut chosen: Vec<usize> = (0..nodes.len()).collect();
    if let Some(wanted) = layout.nodes.or(layout.per_node.map(|each| layout.ranks.div_ceil(each))) {
        chosen.sort_by_key(|&index| burden(nodes, index, 0, is_alone));
        chosen.truncate(wanted);
        chosen.iter().for_each(|&index| counts[index] = 1);
    }
    let entry = |index: usize, ranks: usize| Reverse(burden(nodes, index, ranks, is_alone));
    let mut queue: BinaryHeap<_> =
        chosen.iter().map(|&index| entry(index, counts[index])).collect();
    let mut left = layout.ranks.saturating_sub(counts.iter().sum());
    while left > 0
        && let Some(Reverse(Burden { index, .. })) = queue.pop()
    {
        if Some(counts[index]) != layout.per_node {
            counts[index] += 1;
            left -= 1;
            queue.push(entry(index, counts[index]));
        }
    }
    counts
}

/// The ranks of each component of a coupled job on each node. Every component is spread by itself:
/// first those with GPUs, and then the others over the CPUs that are left.
pub fn spread_components(
    nodes: &[NodeCapacity],
    names: &[&str],
    layout: &Layout,
) -> Vec<Vec<usize>> {
    // With -N, the nodes are those that as many plain ranks would get.
    let as_one = spread(nodes, layout);
    let open: Vec<usize> =
        (0..nodes.len()).filter(|&i| layout.nodes.is_none() || as_one[i] > 0).collect();
    let mut nodes: Vec<NodeCapacity> = open.iter().map(|&i| nodes[i]).collect();
    let mut counts = vec![vec![0; names.len()]; layout.components.len()];
    let mut in_order: Vec<_> = layout.components.iter().zip(&mut counts).collect();
    in_order.sort_by_key(|(component, _)| !component.wants_gpus);
    for (component, counts) in in_order {
        let own = &component.layout;
        let weighted = |node: &NodeCapacity| {
            if component.wants_gpus {
                *node
            } else {
                NodeCapacity { gpus: node.slots.max(1), ..*node }
            }
        };
        let on_open = if own.hosts.is_empty() {
            let nodes: Vec<NodeCapacity> = nodes.iter().map(weighted).collect();
            spread(
                &nodes,
                &Layout { ranks: own.ranks, per_node: own.per_node, ..Layout::default() },
            )
        } else {
            open.iter().map(|&i| own.ranks_on(names[i])).collect()
        };
        for ((&i, node), ranks) in open.iter().zip(&mut nodes).zip(on_open) {
            counts[i] = ranks;
            node.taken += ranks;
        }
    }
    counts
}

/// How many GPUs get a rank, if each rank takes `each`.
pub fn gpus_used(nodes: &[NodeCapacity], counts: &[usize], each: usize) -> usize {
    nodes.iter().zip(counts).map(|(node, ranks)| node.gpus.min(ranks * each)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::start::ComponentLayout;

    fn counts(nodes: &[(usize, usize, usize)], layout: Layout) -> Vec<usize> {
        let node = |&(gpus, slots, taken)| NodeCapacity { gpus, slots, taken };
        spread(&nodes.iter().map(node).collect::<Vec<_>>(), &layout)
    }

    fn ranks(ranks: usize) -> Layout {
        Layout { ranks, ..Layout::default() }
    }

    #[test]
    fn ranks_follow_gpus_while_there_are_cpus() {
        assert_eq!(counts(&[(1, 9, 0), (3, 9, 0)], ranks(8)), [2, 6]);
        assert_eq!(counts(&[(2, 7, 0), (2, 1, 0)], ranks(6)), [5, 1]);
        assert_eq!(counts(&[(2, 3, 0), (2, 1, 0)], ranks(8)), [4, 4]);
        assert_eq!(counts(&[(0, 9, 0), (1, 1, 0)], ranks(3)), [0, 3]);
        assert_eq!(counts(&[(0, 9, 0), (0, 9, 0)], ranks(3)), [2, 1]);
    }

    #[test]
    fn each_component_is_spread_by_itself() {
        let component = |count, wants_gpus| ComponentLayout { layout: ranks(count), wants_gpus };
        let coupled =
            Layout { components: vec![component(8, false), component(4, true)], ..ranks(12) };
        let node = |gpus| NodeCapacity { gpus, slots: 6, taken: 0 };
        let counts = |layout: &Layout| spread_components(&[node(1), node(3)], &["a", "b"], layout);
        assert_eq!(counts(&coupled), [[5, 3], [1, 3]]);
        assert_eq!(counts(&Layout { nodes: Some(1), ..coupled }), [[0, 8], [0, 4]]);
    }

    #[test]
    fn other_launches_and_the_options_count() {
        assert_eq!(counts(&[(3, 1, 1), (1, 1, 1)], ranks(2)), [2, 0]);
        assert_eq!(counts(&[(2, 39, 19), (2, 1, 1)], ranks(20)), [19, 1]);
        let nodes = [(2, 9, 2), (2, 9, 0), (2, 9, 1)];
        assert_eq!(counts(&nodes, ranks(3)), [0, 2, 1]);
        assert_eq!(counts(&nodes, Layout { nodes: Some(1), ..ranks(3) }), [0, 3, 0]);
        assert_eq!(counts(&nodes, Layout { nodes: Some(3), ..ranks(3) }), [1, 1, 1]);
        assert_eq!(counts(&nodes, Layout { per_node: Some(2), ..ranks(4) }), [0, 2, 2]);
    }
}
