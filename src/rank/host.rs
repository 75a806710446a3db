//! The work of the rank that plans for its node.

use std::collections::{BTreeMap, BTreeSet};

use super::arrival::{Arrival, Job};
use super::errand::Delegates;
use super::survey::Survey;
use super::{BindChoice, Membind, Notice, Placement, Planned, expose};
use crate::fault::Fault;
use crate::launch::{self, Launcher};
use crate::plan::{self, Neighbours, Rank, Seat};
use crate::sys::IdSet;

/// Plans for the ranks that are present, which are in order. Returns their placements by local rank.
pub fn decide(
    own: &Arrival,
    arrivals: &[Arrival],
    job: &Job,
    delegates: &mut Delegates,
    tell: &mut dyn FnMut(Notice),
) -> Result<BTreeMap<usize, Placement>, Fault> {
    if let Some(fault) = arrivals.iter().find_map(|arrival| arrival.fault.clone()) {
        return Err(fault);
    }
    if let Some(launcher) = job.launcher.filter(|_| job.size > 1 && !job.launched) {
        let programs: BTreeSet<_> =
            arrivals.iter().filter_map(|a| Some((a.program.as_ref()?, a.settings.mpi))).collect();
        for (program, mpi) in programs {
            launch::check_one_world(program.as_ref(), mpi, launcher, job.launcher_pid, job.size)?;
        }
    }
    let survey = match &own.settings.topology {
        Some(path) => Survey::saved(path)?,
        None => Survey::live(|| delegates.read_gpus(own, arrivals))?,
    };
    let (ranks, policy, blind) = survey.request(arrivals, job)?;
    let plan =
        plan::plan(&survey.node, &ranks, &policy, &Neighbours::default()).map_err(Fault::failed)?;

    let mut warnings: Vec<String> = survey.node.warnings.iter().cloned().chain(blind).collect();
    warnings.extend(plan.concerns.iter().map(ToString::to_string));
    let mut placements = BTreeMap::new();
    for ((arrival, rank), seat) in arrivals.iter().zip(&ranks).zip(&plan.seats) {
        placements.insert(
            arrival.local_rank,
            placement(&survey, job, arrival, rank, seat, &mut warnings)?,
        );
    }
    let local_ranks = arrivals.iter().map(|arrival| arrival.local_rank).collect();
    tell(Notice::Planned(&Planned { node: survey.node, plan, local_ranks, warnings }));
    Ok(placements)
}

fn placement(
    survey: &Survey,
    job: &Job,
    arrival: &Arrival,
    rank: &Rank,
    seat: &Seat,
    warnings: &mut Vec<String>,
) -> Result<Placement, Fault> {
    let (node, settings) = (&survey.node, &arrival.settings);
    let mut warn = |text: String| {
        if !warnings.contains(&text) {
            warnings.push(text);
        }
    };
    let entry = (job.launcher == Some(Launcher::Torchrun)).then_some(arrival.local_rank);
    let shown = expose::arrange(survey, &seat.gpus, &rank.gpus, settings.expose, entry)
        .unwrap_or_else(|warning| {
            warn(warning.into());
            seat.gpus.clone()
        });
    if settings.nic && seat.nic.is_none() {
        warn(
            "--nic: the node has no working RDMA adapter, so UCX and NCCL choose for themselves"
                .into(),
        );
    }
    let mut memory_nodes = IdSet::default();
    if settings.membind != Membind::None && !survey.is_saved() {
        // Nodes of cores only, so never a GPU's own memory.
        let cores = node.cores.iter().filter(|core| core.cpus.intersects(&seat.cpus));
        let wanted: IdSet = cores.filter_map(|core| core.numa).collect();
        memory_nodes = wanted.intersection(&arrival.memory_nodes);
        if memory_nodes.is_empty() {
            warn(format!(
                "--membind: NUMA node {wanted} has no memory that this job may use, so memory follows first touch"
            ));
        }
    }
    Ok(Placement {
        gpus: seat.gpus.iter().map(|&gpu| (gpu, node.gpu(gpu).uuid.clone())).collect(),
        exposure: expose::name(survey, arrival, &seat.gpus, &shown, false)?,
        cpus: seat.cpus.clone(),
        threads: seat.threads,
        numa: seat.numa,
        nic: seat.nic.map(|nic| node.nics[nic].clone()),
        bind: settings.bind != BindChoice::None && !survey.is_saved() && !seat.cpus.is_empty(),
        memory_nodes,
    })
}
