//! Starting a job's own MPS daemons, and giving each rank its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::RankPlacement;
use super::mps_client::Client;
use super::request::RankRequest;
use super::view_proxy::{self, ViewProxies};
use crate::check::PlacedGpu;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mps::{self, KeeperTask, Kind};
use crate::node::{ComputeMode, GpuIndex};
use crate::options::MpsChoice;

/// Starts the daemons, and returns warnings. A daemon serves only GPUs that it can open, and of
/// one [`Kind`], so there is one for each kind in each device view.
pub fn start(
    node_view: &NodeView,
    own: &RankRequest,
    requests: &[RankRequest],
    placements: &mut BTreeMap<usize, RankPlacement>,
    proxies: &mut ViewProxies,
) -> Result<Vec<String>, Fault> {
    let mut groups: BTreeMap<(&str, Kind), Vec<&RankRequest>> = BTreeMap::new();
    for request in requests {
        if let Some(gpu) = placements[&request.local_rank].gpus.first() {
            groups
                .entry((&request.view, Kind::of(&node_view.node, gpu.index)))
                .or_default()
                .push(request);
        }
    }
    let is_optional = own.settings.mps == MpsChoice::Auto;
    let one_namespace = view_proxy::check_one_namespace(own, requests);
    let mut warnings = Vec::new();
    for clients in groups.into_values() {
        let theirs: Vec<&RankPlacement> =
            clients.iter().map(|client| &placements[&client.local_rank]).collect();
        let started = one_namespace
            .map_err(String::from)
            .and_then(|()| start_one(node_view, own, &clients, &theirs, proxies));
        let is_exclusive =
            |gpu: &PlacedGpu| node_view.node.gpu(gpu.index).mode == ComputeMode::Exclusive;
        let needs_mps =
            theirs.iter().any(|rank| rank.sharers > 1 && rank.gpus.iter().any(is_exclusive));
        let client = match started {
            Ok(folder) => Some(Client { folder: Some(folder) }),
            Err(cause) if is_optional && !needs_mps => {
                warnings.push(format!(
                    "the ranks run without MPS, because its daemon did not start: {cause}"
                ));
                None
            }
            Err(cause) => {
                let fix = if needs_mps {
                    "run one rank per exclusive GPU, without --mps"
                } else {
                    "run without --mps, or with --mps=auto"
                };
                return Err(Fault::failed(format!("the MPS daemon did not start: {cause}; {fix}")));
            }
        };
        for request in clients {
            placements
                .entry(request.local_rank)
                .and_modify(|placement| placement.mps = client.clone());
        }
    }
    Ok(warnings)
}

/// The daemon's folder, or why there is none.
fn start_one(
    node_view: &NodeView,
    own: &RankRequest,
    clients: &[&RankRequest],
    placements: &[&RankPlacement],
    proxies: &mut ViewProxies,
) -> Result<PathBuf, String> {
    let shown: BTreeSet<GpuIndex> =
        placements.iter().flat_map(|rank| rank.exposure.shown.clone()).collect();
    let gpus = shown.into_iter().filter_map(|gpu| node_view.node.gpu(gpu).uuid.clone()).collect();
    let limit = own.settings.driver_timeout();
    proxies
        .start(mps::KEEPER, &KeeperTask { gpus, limit }, node_view, clients, limit)
        .map(PathBuf::from)
}
