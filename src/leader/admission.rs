//! Planning among other jobs: count their claims, wait for room if asked to, and claim.

use std::time::Duration;

use super::applicant::{Applicant, Contest, Sight};
use super::node_source::NodeSource;
use super::wait::Wait;
use super::{Notify, Planned, absent, gpu_order, rivals};
use crate::broker::{Claim, Store};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mig;
use crate::gpu::nvidia::mps::{self, MpsSource};
use crate::node::Node;
use crate::options::BindChoice;
use crate::plan::{self, GpusPerRank, Plan, RankResources};
use crate::protocol::RankRequest;
use crate::site::Job;
use crate::sys::{interrupt, stable_hash};

/// How often a job that does not wait plans anew, because another has claimed at the same moment.
const MAX_WITHDRAWALS: u32 = 10;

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
    let mut withdrawals = 0;
    loop {
        let node_view = node_source.read(job, own)?;
        let mut applicant = Applicant::new(job, own, requests, node_view, wait.arrived)?;
        applicant.collected.clone_from(&wait.collected);
        // Looking the GPUs' processes up takes time, so it comes before the lock.
        let users = applicant.users();
        let mut store = open_claims(job, &applicant.node_view);
        let mut contest = applicant.contest(&users, &mut store, Sight::Ahead);
        if wait.time_left().is_some() && applicant.should_wait(&contest) {
            wait.join(&applicant, &contest, notify);
            drop(store);
            wait.until_turn(applicant, &contest, notify)?;
            continue;
        }

        let Some(mut plan) = accepted_plan(&applicant, &contest) else {
            drop(store);
            let refusal = rivals::refusal(&applicant, &contest, wait.has_run_out());
            return Err(super::mps::with_unserved(applicant.node_view.own(), refusal));
        };
        let (node, view) = (applicant.node(), applicant.node_view.own());
        let mut warnings = applicant.input.warnings.clone();
        if !own.tests_each_gpu()
            && let Some(cause) = mig::hidden(node, view.driver(), &plan)
        {
            let Contest { ranks, policy, neighbours, .. } = &mut contest;
            warnings.push(settle_for_one_slice(&cause, ranks)?);
            plan = plan::plan(node, ranks, policy, neighbours).map_err(Fault::failed)?;
        }
        absent::favour_present(&mut plan.assignments, &contest.ranks, requests);
        gpu_order::follow_gpu_order(job, view, &mut plan.assignments, &contest.ranks, requests);
        let mut about_mps = Vec::from_iter(mps::about_running_daemon(view, own.in_program));
        let mps = mps::needed(applicant.mps, view, &own.settings, &plan, &mut about_mps)?;

        if !job.preview {
            store.record(claims(node, requests, &plan), applicant.terms(&contest));
            let can_overcommit = applicant.honors_claims() || own.settings.gpu_mem.is_some();
            let may_retry = wait.time_left().is_some() || withdrawals < MAX_WITHDRAWALS;
            if can_overcommit && may_retry && store.withdraw_if_overtaken() {
                drop(store);
                withdrawals += 1;
                back_off(own, withdrawals)?;
                continue;
            }
        }
        wait.leave();
        let about_store = std::mem::take(&mut store.warnings);
        drop(store);

        // These may ask a name service or a running daemon, so they come after the lock is released.
        warnings.extend([rivals::warnings(&contest, &plan), about_mps, about_store].concat());
        if view.vendor.is_nvidia() {
            warnings.extend(mps::about_limits(&job.env, &own.settings, mps, &plan));
        }
        let (node_view, ranks) = (applicant.node_view, contest.ranks);
        return Ok(Admitted { node_view, ranks, plan, mps, warnings });
    }
}

/// A saved node has no other jobs, and a preview takes no lock.
fn open_claims(job: &Job, node_view: &NodeView) -> Store {
    if node_view.is_saved() {
        Store::default()
    } else if job.preview {
        Store::open(&job.env)
    } else {
        Store::lock(&job.env)
    }
}

/// The plan, unless the job would rather be refused than have so few GPUs.
fn accepted_plan(applicant: &Applicant, contest: &Contest) -> Option<Plan> {
    let plan = contest.plan.as_ref().ok()?;
    let is_barred = contest.barriers.iter().any(Option::is_some) && applicant.honors_claims();
    let is_short = is_barred && !contest.headway.has_enough_gpus && plan.most_on_one_gpu() > 0;
    if is_short { None } else { Some(plan.clone()) }
}

/// Pauses for a time that differs between jobs, so that they do not collide again.
fn back_off(own: &RankRequest, withdrawals: u32) -> Result<(), Fault> {
    let seed = stable_hash(format!("{} {withdrawals}", own.process).as_bytes());
    let step = Duration::from_millis(seed % 100);
    interrupt::sleep(step * withdrawals.min(MAX_WITHDRAWALS)).map_err(Fault::failed)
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

fn claims(node: &Node, requests: &[RankRequest], plan: &Plan) -> Vec<Claim> {
    let mut claims = Vec::new();
    for (request, assignment) in requests.iter().zip(&plan.assignments) {
        let settings = &request.settings;
        let claims_cpus = settings.bind != BindChoice::None && !assignment.cpus.is_empty();
        if !request.is_absent {
            claims.push(Claim {
                process: request.process,
                namespace: request.namespace,
                gpus: assignment.gpus.iter().filter_map(|&gpu| node.gpu(gpu).key()).collect(),
                need_mib: settings.gpu_mem,
                cpus: claims_cpus.then(|| assignment.cpus.clone()),
            });
        }
    }
    claims
}
