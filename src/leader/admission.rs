//! Planning among other jobs: count their claims, wait for room if asked to, and claim.

use super::node_source::NodeSource;
use super::planner_input::PlannerInput;
use super::wait::Wait;
use super::{Notify, Planned, absent};
use crate::broker::{self, Claim, Store, Users};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mig;
use crate::gpu::nvidia::mps::{self, MpsSource};
use crate::node::Node;
use crate::options::BindChoice;
use crate::plan::{self, Concern, GpusPerRank, Neighbours, Plan, PlanError, Policy, RankResources};
use crate::protocol::RankRequest;
use crate::site::Job;

/// A plan with what it was made from.
pub struct Admitted {
    /// The node.
    pub node_view: NodeView,
    /// What each rank could use.
    pub ranks: Vec<RankResources>,
    /// The plan.
    pub plan: Plan,
    /// Where MPS comes from.
    pub mps: MpsSource,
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
            membind: requests.iter().map(|request| request.settings.membind).collect(),
            mps: self.mps != MpsSource::Nowhere,
            warnings: self.warnings,
        }
    }
}

/// Plans for `requests` on the node, which is read again while the job waits.
/// A preview ([`Job::preview`]) neither waits nor claims.
pub fn admit(
    job: &Job,
    own: &RankRequest,
    requests: &[RankRequest],
    node_source: &mut NodeSource,
    notify: Notify,
) -> Result<Admitted, Fault> {
    let mut wait = Wait::new(job, &own.settings)?;
    loop {
        let node_view = node_source.read(job, own)?;
        let (node, view) = (&node_view.node, node_view.own());
        let PlannerInput { mut ranks, mut policy, mut warnings } =
            PlannerInput::new(job, &node_view, requests)?;
        let source = mps::available(&job.env, view, &own.settings)?;
        policy.mps = source != MpsSource::Nowhere;
        policy.shares_server = source == MpsSource::Existing;

        // Looking the GPUs' processes up takes time, so it comes before the lock.
        let users = Users::of(node);
        let mut store = open_claims(job, &node_view);
        let held = store.as_mut().map(Store::claims).unwrap_or_default();
        let neighbours = broker::neighbours(node, &users, &held);
        if let Some(reservation) = &own.reservation {
            reservation.steer(node, &neighbours, &mut ranks[0], &mut policy);
        }
        if let Some(time_left) = wait.time_left()
            && let Some(reason) = reason_to_wait(node, &ranks, &policy, &neighbours)
        {
            drop(store);
            wait.pause(reason, time_left, notify)?;
            continue;
        }

        let mut plan = plan::plan(node, &ranks, &policy, &neighbours).map_err(|error| {
            wait.explain(error, reason_to_wait(node, &ranks, &policy, &neighbours).is_some())
        })?;
        if !own.tests_each_gpu()
            && let Some(cause) = mig::hidden(node, view.driver(), &plan)
        {
            warnings.push(settle_for_one_slice(&cause, &mut ranks)?);
            plan = plan::plan(node, &ranks, &policy, &neighbours).map_err(Fault::failed)?;
        }
        absent::favour_present(&mut plan.assignments, &ranks, requests);
        warnings.extend(plan.concerns.iter().map(ToString::to_string));
        warnings.extend(mps::about_running_daemon(view, own.in_program));
        let mps = mps::needed(source, view, &own.settings, &plan, &mut warnings)?;

        if let Some(store) = store {
            let claims = if job.preview { Vec::new() } else { claims(node, requests, &plan) };
            warnings.extend(store.record(claims));
        }
        // This may ask a running daemon, so it comes after the lock on the claims is released.
        warnings.extend(mps::about_limits(&job.env, &own.settings, mps, &plan));
        return Ok(Admitted { node_view, ranks, plan, mps, warnings });
    }
}

/// A saved node has no other jobs, and a preview takes no lock.
fn open_claims(job: &Job, node_view: &NodeView) -> Option<Store> {
    if node_view.is_saved() {
        None
    } else if job.preview {
        Some(Store::open(&job.env))
    } else {
        Some(Store::lock(&job.env))
    }
}

/// Gives each rank one GPU at most, with a warning, unless the user has asked for an exact number.
fn settle_for_one_slice(cause: &str, ranks: &mut [RankResources]) -> Result<String, Fault> {
    for rank in ranks.iter_mut().filter(|rank| rank.needs.wants_gpu()) {
        if let GpusPerRank::Exactly(count @ 2..) = rank.needs.gpus {
            let fix = "start a rank for each slice, or choose other GPUs with --gpu-ids";
            return Err(Fault::failed(format!("--gpus-per-rank {count}: {cause}; {fix}")));
        }
        rank.needs.gpus = GpusPerRank::Exactly(1);
    }
    Ok(format!("{cause}, so each rank gets one; start a rank for each slice"))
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
            Concern::Tight { gpu, free, .. } => Some(format!("GPU {gpu} has only {free} free")),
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
    let mut claims = Vec::new();
    for (request, assignment) in requests.iter().zip(&plan.assignments) {
        let settings = &request.settings;
        let claims_cpus = settings.bind != BindChoice::None && !assignment.cpus.is_empty();
        if !request.is_absent {
            claims.push(Claim {
                process: request.process,
                namespace: request.namespace,
                gpus: assignment
                    .gpus
                    .iter()
                    .filter_map(|&gpu| node.gpu(gpu).uuid.clone())
                    .collect(),
                need_mib: settings.gpu_mem,
                cpus: claims_cpus.then(|| assignment.cpus.clone()),
            });
        }
    }
    claims
}
