//! The work of the rank that plans for its node.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::admission::{Admitted, admit};
use super::mps::{self, Source};
use super::mps_client::Client;
use super::request::RankRequest;
use super::view_proxy::ViewProxies;
use super::{Notice, RankPlacement, expose, mps_daemons, report, threads};
use crate::check::PlacedGpu;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::Purpose;
use crate::launch;
use crate::options::{BindChoice, Expose, Membind};
use crate::plan::Assignment;
use crate::site::Job;
use crate::sys::IdSet;
use crate::sys::command::quote;
use crate::sys::elf::Linking;

/// Plans for the ranks that are present, which are in order, and for the `absent` if they fit too.
/// Returns the placements by local rank.
pub fn decide(
    own: &RankRequest,
    requests: &[RankRequest],
    absent: Vec<RankRequest>,
    job: &Job,
    proxies: &mut ViewProxies,
    notify: &mut dyn FnMut(Notice),
) -> Result<BTreeMap<usize, RankPlacement>, Fault> {
    if let Some(fault) = requests.iter().find_map(|request| request.fault.clone()) {
        return Err(fault);
    }
    let programs: BTreeSet<_> = requests
        .iter()
        .filter_map(|a| Some((Path::new(a.program.as_ref()?), a.settings.mpi)))
        .collect();
    if job.identity.size > 1 && !job.launched {
        programs
            .iter()
            .try_for_each(|&(program, mpi)| launch::check_one_world(job, program, mpi))?;
    }
    crate::gpu::nvidia::mps::sweep();
    let mut read = || match &own.settings.topology {
        Some(path) => NodeView::saved(path),
        None => NodeView::live(&job.env, || {
            proxies.read_gpus(
                &job.env,
                own,
                requests,
                if job.preview { Purpose::Look } else { Purpose::Launch },
            )
        }),
    };
    let present = requests.len();
    let mut all = Vec::new();
    if !absent.is_empty() {
        all = [requests, &absent].concat();
        all.sort_by_key(|request| request.local_rank);
    }
    let with_absent = (!all.is_empty()).then(|| admit(own, &all, job, &mut read, notify));
    let (requests, mut admitted) = match with_absent {
        Some(Ok(admitted)) => (&all[..], admitted),
        Some(Err(fault)) if own.settings.wait_for_gpu.is_some() => return Err(fault),
        // The absent ranks may need no GPU, so the job does not fail for lack of room for them.
        Some(Err(_)) | None => (requests, admit(own, requests, job, &mut read, notify)?),
    };

    let mut warnings: Vec<String> =
        programs.iter().flat_map(|(program, _)| about_program(program, &admitted)).collect();
    let loads: Vec<usize> =
        admitted.node_view.node.gpu_indices().map(|gpu| admitted.plan.load(gpu)).collect();
    let mut placements = BTreeMap::new();
    for (i, request) in requests.iter().enumerate() {
        let placement = placement(&admitted, job, request, i, &mut warnings)?;
        let sharers = placement.gpus.iter().map(|gpu| loads[gpu.index.0]).max().unwrap_or(0);
        let mut placement = RankPlacement { sharers, present, ..placement };
        request.reservation.iter().for_each(|reservation| reservation.complete(&mut placement));
        placements.insert(request.local_rank, placement);
    }
    warnings.extend(requests.iter().flat_map(|request| request.warnings.clone()));
    warnings.extend(threads::settle(&admitted.node_view.node, requests, &mut placements));
    if admitted.mps == Source::Own && !admitted.node_view.is_saved() && !job.preview {
        warnings.extend(mps_daemons::start(
            &admitted.node_view,
            own,
            requests,
            &mut placements,
            proxies,
        )?);
        if placements.values().all(|placement| placement.mps.is_none()) {
            admitted.mps = Source::Nowhere;
        }
    }
    if own.settings.report.is_some() && !job.preview {
        let started = report::start(&admitted, own, requests, job, &placements, proxies);
        warnings.extend(
            started.err().map(|cause| format!("--report: {cause}. The job runs without a report")),
        );
    }
    for warning in warnings {
        if !admitted.warnings.contains(&warning) {
            admitted.warnings.push(warning);
        }
    }
    if let Some(shim) = admitted.node_view.own().shim() {
        notify(Notice::Note(&shim.summary));
    }
    notify(Notice::Planned(&admitted.into_planned(requests)));
    Ok(placements)
}

fn about_program(program: &Path, admitted: &Admitted) -> Vec<String> {
    let mut warnings =
        Vec::from_iter(admitted.node_view.own().shim().and_then(|shim| shim.defeated_by(program)));
    let links_nccl = || {
        Linking::read(program)
            .is_some_and(|linking| linking.needed.iter().any(|name| name.starts_with("libnccl.")))
    };
    if admitted.plan.most_on_one_gpu() > 1 && links_nccl() {
        warnings.push(format!(
            "{} links NCCL, which fails when ranks share a GPU; use --ranks-per-gpu 1",
            quote(program)
        ));
    }
    warnings
}

/// The placement of the plan's assignment number `i`.
fn placement(
    admitted: &Admitted,
    job: &Job,
    request: &RankRequest,
    i: usize,
    warnings: &mut Vec<String>,
) -> Result<RankPlacement, Fault> {
    let (node_view, assignment, settings) =
        (&admitted.node_view, &admitted.plan.assignments[i], &request.settings);
    let node = &node_view.node;
    let entry = (job.identity.launcher.is_some_and(|launcher| launcher.device_is_local_rank)
        && !request.in_program)
        .then_some(request.local_rank);
    let mut allowed = admitted.ranks[i].gpus.clone();
    let shows_others = settings.expose.map_or(entry.is_some(), |expose| expose != Expose::Own);
    if admitted.mps == Source::Own && shows_others {
        warnings.extend(mps::keep_servable(node, &assignment.gpus, &mut allowed));
    }
    let shown = expose::arrange(node_view, &assignment.gpus, &allowed, settings.expose, entry)
        .unwrap_or_else(|warning| {
            warnings.push(warning.into());
            assignment.gpus.clone()
        });
    if settings.nic && assignment.nic.is_none() {
        warnings.push(
            "--nic: the node has no working RDMA adapter, so UCX and NCCL choose for themselves"
                .into(),
        );
    }
    let subject = |&index| {
        let gpu = node.gpu(index);
        PlacedGpu {
            index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            health: node_view.seen_by(&request.view).health(gpu),
        }
    };
    let with_mps = admitted.mps != Source::Nowhere && !assignment.gpus.is_empty();
    Ok(RankPlacement {
        gpus: assignment.gpus.iter().map(subject).collect(),
        exposure: match request.in_program {
            true => expose::Exposure::unchanged(node_view, request, &assignment.gpus),
            false => expose::name(node_view, request, &assignment.gpus, &shown, with_mps)?,
        },
        free: assignment.gpus.first().and_then(|&gpu| node.gpu(gpu).free),
        cpus: assignment.cpus.clone(),
        threads: assignment.threads,
        numa: assignment.numa,
        nic: assignment.nic.map(|nic| node.nics[nic].clone()),
        bind: settings.bind != BindChoice::None
            && !node_view.is_saved()
            && !assignment.cpus.is_empty(),
        memory_nodes: memory_nodes(node_view, request, assignment, warnings),
        mps: with_mps.then(Client::default),
        avoids_mps: node_view.seen_by(&request.view).unusable_daemon().is_some(),
        shim: node_view.seen_by(&request.view).shim().cloned(),
        ..RankPlacement::default()
    })
}

/// The nodes of the rank's cores, so never that of a GPU's own memory.
fn memory_nodes(
    node_view: &NodeView,
    request: &RankRequest,
    assignment: &Assignment,
    warnings: &mut Vec<String>,
) -> IdSet {
    if request.settings.membind == Membind::None || node_view.is_saved() {
        return IdSet::default();
    }
    let cores = node_view.node.cores.iter().filter(|core| core.cpus.intersects(&assignment.cpus));
    let wanted: IdSet = cores.filter_map(|core| core.numa).collect();
    let allowed = wanted.intersection(&request.memory_nodes);
    if allowed.is_empty() {
        warnings.push(format!("--membind: NUMA node {wanted} has no memory that this job may use, so memory follows first touch"));
    }
    allowed
}
