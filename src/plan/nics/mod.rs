//! The last stage: which NICs each rank gets.

mod nearness;
mod network;
mod share;

pub use network::one_network;

use super::output::Assignment;
use crate::node::Node;

/// Gives each rank its nearest adapters, all on one network.
pub fn assign(node: &Node, excluded: &[usize], assignments: &mut [Assignment]) {
    let nics = one_network(node, excluded);
    if !nics.is_empty() {
        share::out(node, &nics, assignments);
    }
}
