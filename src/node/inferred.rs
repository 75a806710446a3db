//! The cores of a node whose file gives only each GPU's CPU list.

use std::collections::BTreeMap;

use super::{Core, CpuSet, Node};

/// Makes the node's cores from the CPUs that its GPUs name.
pub(super) fn cores_from_gpus(node: &mut Node) {
    let mut lists: Vec<&CpuSet> = node.gpus.iter().filter_map(|gpu| gpu.cpus.as_ref()).collect();
    lists.sort();
    lists.dedup();
    let offset = sibling_offset(&lists);
    let mut threads: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
    for cpu in CpuSet::union(lists.iter().copied()).iter() {
        threads.entry(offset.map_or(cpu, |offset| cpu % offset)).or_default().push(cpu);
    }
    let core = |cpus: Vec<u32>| {
        let cpus: CpuSet = cpus.into_iter().collect();
        let near =
            node.gpus.iter().filter(|gpu| gpu.cpus.as_ref().is_some_and(|own| cpus.is_subset(own)));
        let mut nodes = near.filter_map(|gpu| gpu.numa);
        let numa = nodes.next().filter(|&first| nodes.all(|numa| numa == first));
        Core { cpus, numa, ..Core::default() }
    };
    let mut cores: Vec<Core> = threads.into_values().map(core).collect();
    cores.sort_by_key(|core| core.numa);
    node.cores = cores;
    if let Some(offset) = offset {
        node.warnings.push(format!(
            "inferred from the CPU lists that CPUs N and N+{offset} are hardware threads of one core"
        ));
    }
}

/// Linux numbers the first thread of every core, then the second, so each list is one pattern
/// repeated at a fixed distance: `0-23,48-71` and `24-47,72-95`. Returns that distance.
fn sibling_offset(lists: &[&CpuSet]) -> Option<u32> {
    let repeats = |list: &CpuSet, offset: u32| {
        let last = list.iter().last().unwrap_or(0);
        // A repeat may be shorter than the first, since CPUs can be offline.
        let echoes = list.iter().all(|cpu| cpu < offset || list.contains(cpu - offset));
        last >= offset && last / offset < 4 && echoes
    };
    // Single CPUs, as in 0,2,4,6, are sockets taking turns and say nothing about threads.
    let widest = lists
        .iter()
        .max_by_key(|list| list.len())
        .filter(|list| list.ranges().all(|r| r.count() > 1))?;
    let first = widest.first()?;
    let whole_repeats = |offset: u32| {
        widest.len().is_multiple_of(widest.iter().filter(|&cpu| cpu < offset).count().max(1))
    };
    let offsets = widest.ranges().skip(1).map(|range| range.start() - first);
    // The widest list goes first, since it rules out nearly every distance.
    let fits = |offset| {
        whole_repeats(offset) && [widest].into_iter().chain(lists).all(|list| repeats(list, offset))
    };
    // The widest distance that fits: with sub-NUMA clusters, a list has several ranges per thread.
    offsets.filter(|&offset| fits(offset)).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset(lists: &[&str]) -> Option<u32> {
        let lists: Vec<CpuSet> = lists.iter().map(|list| list.parse().unwrap()).collect();
        sibling_offset(&lists.iter().collect::<Vec<_>>())
    }

    #[test]
    fn repeated_ranges_are_siblings() {
        assert_eq!(offset(&["0-23,48-71", "24-47,72-95"]), Some(48));
        assert_eq!(offset(&["0-63,128-191", "64-127,192-238"]), Some(128));
        assert_eq!(offset(&["24-31,56-63"]), Some(32));
        assert_eq!(offset(&["0-3,8-11,16-19,24-27", "4-7,12-15,20-23,28-31"]), Some(16));
    }

    #[test]
    fn other_lists_are_not() {
        assert_eq!(offset(&["0-19", "20-39"]), None);
        assert_eq!(offset(&["0,2,4,6", "1,3,5,7"]), None);
        assert_eq!(offset(&["0-3,10-19"]), None);
        assert_eq!(offset(&["0-9,20-22"]), None);
        assert_eq!(offset(&["0-9,20-29", "30-39"]), None);
    }
}
