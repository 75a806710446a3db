//! Which of a node's networks a job uses.
//!
//! Ranks on different networks cannot reach each other, and each node is planned on its own. So
//! the choice depends on the adapters alone, and never on the ranks or the GPUs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::node::{Fabric, Nic, Node};

/// Adapters that are alike in all of this are taken to reach each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NetworkKey<'a> {
    fabric: Option<Fabric>,
    subnet: Option<&'a str>,
    port_gbps: Option<u32>,
}

/// Of two networks, the greater is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    is_driven: bool,
    weighted_total: u64,
    link_layer: Reverse<Fabric>,
    fastest: u64,
}

/// The working adapters of the best network, by their places in the node's list.
pub fn one_network(node: &Node, excluded: &[usize]) -> Vec<usize> {
    let usable = (0..node.nics.len()).filter(|i| node.nics[*i].works() && !excluded.contains(i));
    let usable: Vec<usize> = usable.collect();
    // Unless every speed is known, adapters are only counted.
    let has_speeds = usable.iter().all(|&i| node.nics[i].gbps().is_some());
    let speed = |i: usize| if has_speeds { node.nics[i].gbps().map_or(0, u64::from) } else { 1 };

    let mut networks: BTreeMap<NetworkKey, Vec<usize>> = BTreeMap::new();
    for &i in &usable {
        let Nic { fabric, subnet, port_gbps, .. } = &node.nics[i];
        let key = NetworkKey { fabric: *fabric, subnet: subnet.as_deref(), port_gbps: *port_gbps };
        networks.entry(key).or_default().push(i);
    }
    let merit = |nics: &Vec<usize>| {
        let fabric = node.nics[nics[0]].fabric;
        let total: u64 = nics.iter().map(|&i| speed(i)).sum();
        Merit {
            is_driven: fabric != Some(Fabric::Other),
            // Beside another fabric, Ethernet is usually there for storage or management.
            weighted_total: if fabric == Some(Fabric::Ethernet) { total } else { 2 * total },
            link_layer: Reverse(fabric.unwrap_or(Fabric::OmniPath)),
            fastest: nics.iter().map(|&i| speed(i)).max().unwrap_or(0),
        }
    };
    let mut best =
        networks.into_values().min_by_key(|nics| Reverse(merit(nics))).unwrap_or_default();

    // A file without port speeds shows a management port only by its narrow PCIe link.
    let total_at = |gbps: u64| best.iter().filter(|&&i| speed(i) == gbps).count() as u64 * gbps;
    let usual = best.iter().map(|&i| speed(i)).max_by_key(|&gbps| (total_at(gbps), gbps));
    best.retain(|&i| 2 * speed(i) >= usual.unwrap_or(0));
    best
}
