//! Starting a job's own MPS daemons, and giving each rank its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::proxies::{SidecarOrder, ViewError, ViewProxies, check_one_namespace};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::DeviceView;
use crate::gpu::nvidia::mps::{self, GpuKind, KeeperTask, MpsClient};
use crate::node::GpuIndex;
use crate::options::MpsChoice;
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;
use crate::sys::IdSet;
use crate::units::listed;

/// Starts the daemons, and returns warnings. A daemon serves only GPUs that it can open, and of
/// one [`GpuKind`], so there is one for each kind in each device view.
pub fn start(
    job: &Job,
    node_view: &NodeView,
    own: &RankRequest,
    requests: &[RankRequest],
    placements: &mut BTreeMap<usize, RankPlacement>,
    proxies: &mut ViewProxies,
) -> Result<Vec<String>, Fault> {
    let mut groups: BTreeMap<(&str, GpuKind), Vec<&RankRequest>> = BTreeMap::new();
    for request in requests {
        if let Some(gpu) = placements[&request.local_rank].gpus.first() {
            groups
                .entry((&request.view, GpuKind::of(&node_view.node, gpu.index)))
                .or_default()
                .push(request);
        }
    }
    let is_optional = own.settings.mps == MpsChoice::Auto;
    let mut warnings = Vec::new();
    for clients in groups.into_values() {
        let theirs: Vec<&RankPlacement> =
            clients.iter().map(|client| &placements[&client.local_rank]).collect();
        let started = check_one_namespace(own, requests)
            .and_then(|()| start_one(job, node_view, own, &clients, &theirs, proxies));
        let needs_mps = theirs.iter().any(|rank| {
            rank.gpus
                .iter()
                .any(|gpu| mps::is_required(node_view.node.gpu(gpu.index), rank.sharers))
        });
        let client = match started {
            Ok(folder) => Some(MpsClient { folder: Some(folder) }),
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

/// Returns the daemon's folder.
fn start_one(
    job: &Job,
    node_view: &NodeView,
    own: &RankRequest,
    clients: &[&RankRequest],
    placements: &[&RankPlacement],
    proxies: &mut ViewProxies,
) -> Result<PathBuf, ViewError> {
    let shown: BTreeSet<GpuIndex> =
        placements.iter().flat_map(|rank| rank.exposure.shown.clone()).collect();
    let gpus = shown.into_iter().filter_map(|gpu| node_view.node.gpu(gpu).uuid.clone()).collect();
    let limit = own.settings.driver_timeout();
    let order = SidecarOrder {
        role: mps::KEEPER,
        task: &KeeperTask { gpus, limit },
        ranks: clients,
        limit,
    };
    proxies.start_sidecar(&job.env, node_view, &order).map(PathBuf::from)
}

/// A refusal for lack of GPUs, with those that a running daemon keeps from the job.
pub fn with_unserved(view: DeviceView, fault: Fault) -> Fault {
    let unserved: IdSet = view.unserved().iter().map(|gpu| gpu.0).collect();
    if unserved.is_empty() {
        return fault;
    }
    let gpus = listed("GPU", &unserved);
    let fix = "the running MPS daemon must be restarted with more GPUs";
    Fault::new(fault.kind, format!("{fault}. To use {gpus}, {fix}"))
}
