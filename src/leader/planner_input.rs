//! From the node and its ranks' requests to what the planner is told.

use super::by_hand;
use super::usable_gpus::{SchedulersWord, UsableGpus, usable_gpus};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::device_files::count_openable;
use crate::gpu::{DeviceView, stack};
use crate::node::favoured;
use crate::options::variables::TASK_NUMBER;
use crate::options::{BindChoice, Membind, OptionGroup, Settings, Smt};
use crate::plan::{Bind, GpusPerRank, Policy, RankNeeds, RankResources};
use crate::protocol::RankRequest;
use crate::site::Job;
use crate::site::scheduler::{GpuCounts, Grant};
use crate::sys::{CpuSet, affinity};

/// All that the planner needs besides the node and the other jobs.
pub struct PlannerInput {
    /// What each rank may use, in the order of the requests.
    pub ranks: Vec<RankResources>,
    /// The job's wishes.
    pub policy: Policy,
    /// What the user should know so far.
    pub warnings: Vec<String>,
}

impl PlannerInput {
    /// Fails if the ranks disagree, or if one has no GPU and needs one.
    pub fn new(job: &Job, node_view: &NodeView, requests: &[RankRequest]) -> Result<Self, Fault> {
        let first = requests.first().ok_or_else(|| Fault::failed("there is no rank to place"))?;
        let settings = &first.settings;
        let grant = if node_view.is_saved() { None } else { job.grant.as_deref() };
        let mut share = if node_view.is_saved() { None } else { job.share(&node_view.node) };
        let mut not_ours = None;
        if !node_view.node.gpus.is_empty() {
            not_ours = grant.and_then(|grant| grant.why_not_ours(job.identity.is_task()));
        }

        let all_cpus = node_view.node.cpus();
        let gpus_per_task = gpus_per_task(job, grant);
        let scheduler = SchedulersWord { grant, share: share.as_ref(), not_ours };
        let (mut ranks, mut groups) = (Vec::new(), Vec::new());
        for alike in requests.chunk_by(RankRequest::sees_gpus_like) {
            check_agreement(first, &alike[0])?;
            let wants_gpu =
                alike.iter().any(|request| request.settings.gives_gpu_to(request.local_rank));
            let usable = match usable_gpus(node_view.seen_by(&alike[0].view), &alike[0], &scheduler)
            {
                Err(_) if !wants_gpu => UsableGpus::default(),
                usable => usable?,
            };
            ranks.extend(alike.iter().map(|request| RankResources {
                cpus: if node_view.is_saved() { all_cpus.clone() } else { request.cpus.clone() },
                gpus: usable.gpus.clone(),
                mapped_gpus: None,
                needs: needs(
                    request,
                    default_gpus(request, gpus_per_task, usable.gpus.len()),
                    // Inside a scheduler's job, the mask is the scheduler's and not the user's.
                    usable.has_mask && grant.is_none(),
                ),
            }));
            if wants_gpu {
                groups.push(usable);
            }
        }
        let ignores_binding = settings.bind == BindChoice::Deal || settings.map_cpu.is_given();
        // A scheduler's daemon may run on CPUs that are not the job's.
        let launcher_is_ours =
            job.grant.is_none() && share.as_ref().is_none_or(|share| share.includes_launcher);
        if ignores_binding && launcher_is_ours && !node_view.is_saved() {
            // The pool is the union of the masks, so one rank can bring the launcher's along.
            let launchers = job.identity.launcher_pid.and_then(|pid| affinity::cpus_of(pid).ok());
            ranks[0].cpus = CpuSet::union([&ranks[0].cpus, &launchers.unwrap_or_default()]);
        }

        let mut warnings = node_view.node.warnings.clone();
        // Each task may have a mask of its own, and all have the same fault.
        warnings.extend(groups.iter().find_map(|group| group.warning.clone()));
        if let Some(share) = &mut share {
            warnings.append(&mut share.warnings);
            if settings.bind != BindChoice::None {
                ranks.iter_mut().for_each(|rank| rank.cpus = share.confine(&rank.cpus));
            }
        }
        if let Some(cause) = groups.iter().find_map(|group| group.why_none.as_ref()) {
            if groups.iter().any(|group| group.is_hung) {
                return Err(Fault::failed(format!("no GPU: {cause}")));
            } else if !settings.cpu_fallback {
                let mut message = format!("no GPU: {cause}, or add --cpu-fallback");
                if job.preview && !node_view.is_saved() {
                    message += "; to plan for another node, give --topology FILE";
                }
                return Err(Fault::failed(message));
            }
            warnings.push(format!("no GPU: {cause}"));
        }
        let listed: Option<Vec<_>> = groups.into_iter().map(|group| group.listed).collect();
        // Other schedulers may leave a job all of the node's GPUs in sight.
        let has_own_gpus = job.grant.is_some()
            || share.is_some_and(|share| {
                share.gpus.is_some() || node_view.own().value_of(&first.mask()).is_some()
            });
        let mut policy = Policy {
            only: listed.filter(|lists| !lists.is_empty()).map(|lists| lists.concat()),
            favoured: favoured::on_this_host(&job.env, &node_view.node),
            unserved: node_view.own().unserved(),
            excluded_nics: super::network::excluded_nics(&node_view.node, requests),
            ..policy(job, settings, has_own_gpus)
        };
        let mapped = by_hand::apply(job, &node_view.node, requests, &mut ranks, &mut policy);
        warnings.extend(mapped.map_err(|fault| super::mps::with_unserved(node_view.own(), fault))?);
        if let Some(grant) = grant {
            warnings.extend(grant.warnings(&count_gpus(node_view.own()), job.identity.is_task()));
        }
        Ok(PlannerInput { ranks, policy, warnings })
    }
}

fn check_agreement(first: &RankRequest, other: &RankRequest) -> Result<(), Fault> {
    match first.settings.disagreement(&other.settings) {
        None => Ok(()),
        Some(option) => Err(Fault::usage(format!(
            "ranks {} and {} are on one node and differ in {option}; give both the same",
            first.rank, other.rank
        ))),
    }
}

/// The scheduler's number of GPUs for each rank.
fn gpus_per_task(job: &Job, grant: Option<&dyn Grant>) -> Option<usize> {
    match job.shape.gpus_per_task {
        None if job.identity.is_task() && !job.launched => {
            grant?.unstated_gpus_per_task(job.identity.local_size)
        }
        stated => stated,
    }
}

/// A rank's GPUs without `-g`. A launcher gets one for each worker, as far as it has `usable` ones.
fn default_gpus(request: &RankRequest, gpus_per_task: Option<usize>, usable: usize) -> GpusPerRank {
    match (gpus_per_task, &request.workers) {
        (Some(count), _) => GpusPerRank::UpTo(count),
        (None, Some(workers)) => GpusPerRank::Exactly(workers.number(1).min(usable).max(1)),
        (None, None) => GpusPerRank::default(),
    }
}

fn needs(request: &RankRequest, gpus_by_default: GpusPerRank, has_own_mask: bool) -> RankNeeds {
    let settings = &request.settings;
    let mut gpus = settings.gpus_per_rank.unwrap_or(gpus_by_default);
    if !settings.gives_gpu_to(request.local_rank) {
        gpus = GpusPerRank::Exactly(0);
    }
    RankNeeds {
        cores: settings.cores,
        threads: request.threads,
        gpus,
        gpu_mem: settings.gpu_mem,
        interleaves: settings.membind == Membind::Interleave,
        has_named_gpus: settings.gpu_ids().is_some() || has_own_mask || request.tests_each_gpu(),
        component: request.component,
    }
}

fn policy(job: &Job, settings: &Settings, has_own_gpus: bool) -> Policy {
    let identity = &job.identity;
    let spans_nodes = identity.size > identity.local_size;
    Policy {
        bind: match settings.bind {
            BindChoice::None => Bind::None,
            BindChoice::Auto if !job.launched => Bind::Narrow,
            BindChoice::Auto | BindChoice::Deal => Bind::Deal,
        },
        prefer: settings.prefer,
        one_thread_per_core: settings.smt == Smt::Off,
        has_launcher: identity.launcher.is_some(),
        cpu_fallback: settings.cpu_fallback,
        cpus_per_task: job.shape.cpus_per_task,
        // A farm's other tasks use the GPUs that this one leaves.
        allocated: identity.launcher.is_some()
            && (has_own_gpus || spans_nodes)
            && !job.env.has(TASK_NUMBER),
        ranks_elsewhere: identity.size.saturating_sub(identity.local_size),
        ..Policy::default()
    }
}

fn count_gpus(view: DeviceView) -> GpuCounts {
    let files = stack(view.vendor).device_files();
    GpuCounts {
        installed: files.len(),
        openable: count_openable(&files),
        shown: view.node.gpus.len(),
    }
}
