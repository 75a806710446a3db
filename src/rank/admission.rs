//! Planning among other jobs: count their claims, wait for room if asked to, and claim.

use std::time::{Duration, Instant};

use super::mps::{self, Source};
use super::request::RankRequest;
use super::{Notice, Planned, PlannerInput, absent, mps_client};
use crate::broker::{self, Claim, Store, Users};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mig;
use crate::node::Node;
use crate::options::BindChoice;
use crate::plan::{self, Concern, GpusPerRank, Neighbours, Plan, PlanError, Policy, RankResources};
use crate::site::Job;
use crate::sys::interrupt;

/// A plan with what it was made from.
pub struct Admitted {
    /// The node.
    pub node_view: NodeView,
    /// What each rank could use.
    pub ranks: Vec<RankResources>,
    /// The plan.
    pub plan: Plan,
    /// Where MPS comes from.
    pub mps: Source,
    /// All that the user should know.
    pub warnings: Vec<String>,
}

impl Admitted {
    /// What there is to show of it.
    pub fn into_planned(self, requests: &[RankRequest]) -> Planned {
        let local_ranks = requests.iter().map(|request| request.local_rank).collect();
        Planned {
            node: self.node_view.node,
            plan: self.plan,
            local_ranks,
            mps: self.mps != Source::Nowhere,
            warnings: self.warnings,
        }
    }
}

/// Plans for `requests` on the node that `read` gives, which is read again while the job waits.
/// A preview ([`Job::preview`]) neither waits nor claims.
pub fn admit(
    own: &RankRequest,
    requests: &[RankRequest],
    job: &Job,
    read: &mut dyn FnMut() -> Result<NodeView, Fault>,
    notify: &mut dyn FnMut(Notice),
) -> Result<Admitted, Fault> {
    let wait_limit =
        own.settings.wait_for_gpu.filter(|_| !job.preview && own.settings.topology.is_none());
    if wait_limit.is_some() && job.identity.size > job.identity.local_size {
        return Err(Fault::usage(
            "--wait-for-gpu is for jobs on one node, as the others would hold their GPUs meanwhile; drop it",
        ));
    }
    let (start, mut last_told) = (Instant::now(), None::<(String, Instant)>);
    loop {
        let node_view = read()?;
        let PlannerInput { mut ranks, mut policy, mut warnings } =
            PlannerInput::new(job, &node_view, requests)?;
        let source = mps::available(&node_view, own)?;
        (policy.mps, policy.shares_server) =
            (source != Source::Nowhere, source == Source::Existing);
        let users = Users::of(&node_view.node);
        let mut store = (!node_view.is_saved())
            .then(|| if job.preview { Store::open(&job.env) } else { Store::lock(&job.env) });
        let neighbours = broker::neighbours(
            &node_view.node,
            &users,
            &store.as_mut().map(Store::claims).unwrap_or_default(),
        );

        if let Some(reservation) = &own.reservation {
            reservation.steer(&node_view.node, &neighbours, &mut ranks[0], &mut policy);
        }

        let time_left = wait_limit.and_then(|limit| limit.checked_sub(start.elapsed()));
        if let Some((left, reason)) = time_left.and_then(|left| {
            Some((left, reason_to_wait(&node_view.node, &ranks, &policy, &neighbours)?))
        }) {
            drop(store);
            if last_told.as_ref().is_none_or(|(told, time)| {
                *told != reason && time.elapsed() > Duration::from_secs(60)
            }) {
                notify(Notice::Note(&format!(
                    "waiting up to {} s for a GPU: {reason}",
                    left.as_secs_f64().ceil()
                )));
                last_told = Some((reason, Instant::now()));
            }
            // Without persistence mode each look starts the driver, so a long wait looks less often.
            interrupt::sleep(
                (start.elapsed() / 20)
                    .clamp(Duration::from_millis(250), Duration::from_secs(5))
                    .min(left),
            )
            .map_err(Fault::failed)?;
            continue;
        }
        let mut plan =
            plan::plan(&node_view.node, &ranks, &policy, &neighbours).map_err(|error| {
                match (&last_told, wait_limit) {
                    (Some(_), Some(limit)) => Fault::failed(format!(
                        "gave up after {limit:?}: {}; give --wait-for-gpu more time",
                        error.cause()
                    )),
                    (None, Some(_)) if matches!(error, PlanError::NoRoom { .. }) => Fault::failed(
                        format!("{}, and waiting cannot help; ask for less", error.cause()),
                    ),
                    _ => Fault::failed(error),
                }
            })?;
        // A plain `gpurun check` takes every GPU, and tests each slice under a mask of its own.
        let tests_each = own.settings.check
            && own.program.is_none()
            && policy.gpus_per_rank == GpusPerRank::Auto;
        if !tests_each
            && let Some(cause) = mig::hidden(&node_view.node, node_view.own().driver(), &plan)
        {
            if let GpusPerRank::Exactly(count) = policy.gpus_per_rank {
                let fix = "start a rank for each slice, or choose other GPUs with --gpu-ids";
                return Err(Fault::failed(format!("--gpus-per-rank {count}: {cause}; {fix}")));
            }
            warnings.push(format!("{cause}, so each rank gets one; start a rank for each slice"));
            policy.gpus_per_rank = GpusPerRank::Exactly(1);
            plan =
                plan::plan(&node_view.node, &ranks, &policy, &neighbours).map_err(Fault::failed)?;
        }
        absent::favour_present(&mut plan.assignments, &ranks, requests);
        warnings.extend(plan.concerns.iter().map(ToString::to_string));
        warnings.extend(mps::about_running_daemon(&node_view, own));
        let mps = mps::needed(source, &node_view, own, &plan, &mut warnings)?;
        let claims =
            if job.preview { Vec::new() } else { claims(&node_view.node, requests, &plan) };
        warnings.extend(store.map(|store| store.record(claims)).unwrap_or_default());
        // This may ask a running daemon, so it comes after the lock on the claims is released.
        warnings.extend(mps_client::about_limits(&own.settings, mps, &plan));
        return Ok(Admitted { node_view, ranks, plan, mps, warnings });
    }
}

/// Why the job does not fit now, provided that it would on the empty node.
fn reason_to_wait(
    node: &Node,
    ranks: &[RankResources],
    policy: &Policy,
    neighbours: &Neighbours,
) -> Option<String> {
    let policy = Policy { cpu_fallback: false, ..policy.clone() };
    let misfit = |planned: Result<Plan, PlanError>| match planned {
        Ok(plan) => plan.concerns.iter().find_map(|concern| match concern {
            Concern::Tight(gpu, _, free) => Some(format!("GPU {gpu} has only {free} free")),
            _ => None,
        }),
        Err(error) => Some(error.cause()),
    };
    let reason = misfit(plan::plan(node, ranks, &policy, neighbours))?;
    let mut empty = node.clone();
    for gpu in &mut empty.gpus {
        (gpu.free, gpu.processes, gpu.unlisted) = (gpu.total, Vec::new(), None);
    }
    misfit(plan::plan(&empty, ranks, &policy, &Neighbours::default())).is_none().then_some(reason)
}

fn claims(node: &Node, requests: &[RankRequest], plan: &Plan) -> Vec<Claim> {
    let claim = |(request, assignment): (&RankRequest, &plan::Assignment)| Claim {
        process: request.process,
        namespace: request.namespace,
        gpus: assignment.gpus.iter().filter_map(|&gpu| node.gpu(gpu).uuid.clone()).collect(),
        need_mib: request.settings.gpu_mem,
        cpus: request
            .settings
            .cores
            .filter(|_| request.settings.bind != BindChoice::None)
            .map(|_| assignment.cpus.clone()),
    };
    requests
        .iter()
        .zip(&plan.assignments)
        .filter(|(request, _)| !request.is_absent)
        .map(claim)
        .collect()
}
