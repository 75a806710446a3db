//! The adapters that the ranks' own variables leave to the planner.

use std::collections::BTreeSet;

use crate::node::Node;
use crate::protocol::RankRequest;
use crate::site::network::NetworkSettings;

/// The adapters that any rank's variables rule out, by their places in the node's list.
pub fn excluded_nics(node: &Node, requests: &[RankRequest]) -> Vec<usize> {
    if node.nics.is_empty() {
        return Vec::new();
    }
    let settings = distinct_settings(requests);
    let is_excluded =
        |&nic: &usize| settings.iter().any(|own| own.against(&node.nics[nic]).next().is_some());
    (0..node.nics.len()).filter(is_excluded).collect()
}

fn distinct_settings(requests: &[RankRequest]) -> BTreeSet<&NetworkSettings> {
    requests.chunk_by(|a, b| a.network == b.network).map(|alike| &alike[0].network).collect()
}
