//! InfiniBand and RoCE: what UCX and NCCL are told.
//!
//! libfabric's verbs provider is told nothing. It needs an IP address on the adapter, which often
//! only one of a node's adapters has.

use super::lists::ucx_allows;
use super::rank::{LeftAlone, NicRank, NicVariable};
use super::settings::{NCCL_DEVICES, NetworkSettings, UCX_DEVICES, UCX_TRANSPORTS};
use crate::node::{Fabric, Nic};

/// The rank's adapters, and the TCP interfaces in the user's own list. `all` are the node's.
pub fn ucx_variable(rank: &NicRank, all: &[Nic]) -> Result<NicVariable, LeftAlone> {
    if let Some(list) = rank.settings.get(UCX_TRANSPORTS).filter(|list| !has_rdma(list)) {
        return Err(LeftAlone(format!(
            "{UCX_TRANSPORTS}={list} has no RDMA transport, so {UCX_DEVICES} is left as it is"
        )));
    }
    let users = rank.settings.get(UCX_DEVICES).filter(|list| !list.starts_with('^'));
    let is_interface = |entry: &&str| {
        !entry.is_empty() && !entry.contains(':') && !all.iter().any(|nic| ucx_allows(entry, nic))
    };
    let interfaces = users.into_iter().flat_map(|list| list.split(',')).filter(is_interface);
    let adapters = rank.nics.iter().map(|nic| nic.name_and_port());
    let entries: Vec<String> = adapters.chain(interfaces.map(str::to_owned)).collect();
    Ok(NicVariable { name: UCX_DEVICES, value: entries.join(",") })
}

/// Whether a value of `UCX_TLS` leaves a transport that runs on an adapter.
fn has_rdma(list: &str) -> bool {
    if let Some(excluded) = list.strip_prefix('^') {
        let has = |name| excluded.split(',').any(|entry| entry == name);
        return !(has("ib") || (has("rc") && has("ud") && has("dc")));
    }
    let families =
        list.split(',').filter_map(|entry| entry.trim_start_matches('\\').split(['_', ':']).next());
    families.into_iter().any(|family| ["all", "ib", "rc", "ud", "dc"].contains(&family))
}

/// Keeps NCCL on `fabric`, if the node has a second one and nobody has chosen for NCCL.
///
/// NCCL finds each GPU's nearest adapter itself, and fails if the ranks of a node see different
/// ones. So this is one value for all, with every adapter of the fabric.
pub fn nccl_variable<'a>(
    fabric: Fabric,
    all: &[Nic],
    mut settings: impl Iterator<Item = &'a NetworkSettings>,
) -> Option<NicVariable> {
    let (on_fabric, others): (Vec<&Nic>, Vec<&Nic>) = all
        .iter()
        .filter(|nic| nic.works() && nic.is_verbs() && nic.fabric.is_some())
        .partition(|nic| nic.fabric == Some(fabric));
    let has_unknown = all.iter().any(|nic| nic.works() && nic.fabric.is_none());
    // Another library's list must neither narrow what NCCL has, nor be contradicted.
    let has_chosen = |own: &NetworkSettings| {
        own.get(NCCL_DEVICES).is_some()
            || on_fabric.iter().any(|nic| own.against(nic).next().is_some())
            || (fabric == Fabric::Ethernet
                && others.iter().any(|nic| own.against(nic).next().is_some()))
    };
    if others.is_empty() || has_unknown || settings.any(has_chosen) {
        return None;
    }
    let ports: Vec<String> = on_fabric.iter().map(|nic| nic.name_and_port()).collect();
    // Without the "=", NCCL takes mlx5_1 to mean mlx5_10 too.
    Some(NicVariable { name: NCCL_DEVICES, value: format!("={}", ports.join(",")) })
}

#[cfg(test)]
mod tests {
    use super::has_rdma;

    #[test]
    fn a_list_of_transports_has_rdma_or_not() {
        for list in ["all", "rc_x,sm", "\\dc_mlx5", "ib,cuda", "^tcp", "^ud"] {
            assert!(has_rdma(list), "{list}");
        }
        for list in ["tcp,sm,cuda_copy", "rocm,self", "^ib", "^rc,ud,dc"] {
            assert!(!has_rdma(list), "{list}");
        }
    }
}
