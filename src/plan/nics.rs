//! The last stage: which NIC each rank gets.

use super::output::Assignment;
use crate::node::{Device, Node};

/// Each rank takes the NIC nearest to its GPU; of equally near ones, the least used.
pub fn assign(node: &Node, excluded: &[usize], assignments: &mut [Assignment]) {
    let nearest = |gpu| {
        let strength = |nic: usize| node.links.strength(Device::Gpu(gpu), Device::Nic(nic));
        let working =
            (0..node.nics.len()).filter(|&nic| !node.nics[nic].down && !excluded.contains(&nic));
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
        let nearest = choices[assignment.gpus[0].0].iter().copied();
        if let Some(nic) = nearest.min_by_key(|&nic| users[nic]) {
            assignment.nics.push(nic);
            users[nic] += 1;
        }
    }
}
