//! Finding out who is using the GPUs, and who waits for them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::SystemTime;

use clap::CommandFactory;

use crate::broker::{ClaimedJob, Headway, Line, Occupancy, Store, Users, Waiter};
use crate::cli::args::Cli;
use crate::cli::definition::Definition;
use crate::cli::invocation::LAUNCHED;
use crate::cli::show::status::{
    ClaimStatus, GpuStatus, JobStatus, ProcessStatus, StatusDocument, WaiterStatus,
};
use crate::cli::split::Split;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::monitor::LoadWatch;
use crate::launch::{argv, segments};
use crate::node::{GpuIndex, GpuProcess, Node};
use crate::options::Settings;
use crate::sys::command::quote_all;
use crate::sys::process::{Process, ProcessId};
use crate::sys::{Env, file_name, user_name};
use crate::units::Mib;

/// The live node, which can be read again and again.
pub struct StatusReader {
    env: Env,
    settings: Settings,
    node_view: NodeView,
    watch: Option<Box<dyn LoadWatch>>,
}

impl StatusReader {
    pub fn new(env: &Env, settings: Settings) -> Result<StatusReader, Fault> {
        let node_view = NodeView::look(env, &settings)?;
        if let Some(error) = node_view.own().error() {
            return Err(Fault::failed(format!("no GPU: {error}; gpurun doctor says more")));
        }
        crate::gpu::nvidia::mps::sweep();
        Ok(StatusReader { env: env.clone(), settings, node_view, watch: None })
    }

    /// Asks the driver again.
    pub fn refresh(&mut self) -> Result<(), Fault> {
        let limit = self.settings.driver_timeout();
        self.watch = self.watch.take().or_else(|| self.node_view.watch_load(limit));
        let gpus = &mut self.node_view.node.gpus;
        if self.watch.as_ref().is_none_or(|watch| watch.update(gpus).is_err()) {
            *self = StatusReader::new(&self.env, self.settings.clone())?;
        }
        Ok(())
    }

    pub fn document(&self) -> StatusDocument {
        let node = &self.node_view.node;
        let mut store = Store::open(&self.env);
        let (mut jobs, users) = (store.jobs(), Users::of(node));
        jobs.sort_by_key(|job| job.since);
        let occupancy = Occupancy::new(node, &users, &jobs);

        let gpu_status = |index| gpu_status(&occupancy, index, &jobs, &users);
        let mut running: Vec<JobStatus> =
            jobs.iter().filter_map(|job| job_status(node, job, &jobs, &users)).collect();
        running.extend(without_claim(node, &jobs, &users));
        running.sort_by_key(|job| job.gpus[0]);
        let mut line = Line::new(&occupancy);
        let in_line: Vec<Waiter> = store.waiters().collect();
        let waiter_status =
            |(number, waiter)| waiter_status(waiter, &in_line[..number], &jobs, line.add(waiter));
        let waiters = in_line.iter().enumerate().map(waiter_status).collect();

        let warnings = [node.warnings.clone(), store.warnings].concat();
        let gpus = node.gpu_indices().map(gpu_status).collect();
        StatusDocument::new(node.name.clone(), gpus, running, waiters, warnings)
    }
}

fn gpu_status(
    occupancy: &Occupancy,
    index: GpuIndex,
    jobs: &[ClaimedJob],
    users: &Users,
) -> GpuStatus {
    let gpu = occupancy.node.gpu(index);
    let mut claims = Vec::new();
    for job in jobs {
        claims.extend(job.claims.iter().filter(|claim| claim.is_on(gpu)).map(|claim| {
            let process = if claim.can_be_seen() { Process::read(claim.process.pid) } else { None };
            ClaimStatus {
                pid: claim.process.pid,
                uid: job.uid,
                user: user_name(job.uid),
                program: process.as_ref().map(program),
                need_mib: claim.need_mib,
                used_mib: users.used(index, claim),
                cpus: claim.cpus.clone(),
            }
        }));
    }
    let processes = gpu.processes.iter().map(process_status).collect();
    GpuStatus {
        index,
        vendor: gpu.vendor,
        uuid: gpu.uuid.clone(),
        name: gpu.name.clone(),
        free_mib: gpu.free,
        total_mib: gpu.total,
        utilization_percent: gpu.busy,
        mode: gpu.mode,
        processes: gpu.unlisted.is_none().then_some(processes),
        claims,
        unclaimed_mib: occupancy.unclaimed_memory(index),
    }
}

fn process_status(&GpuProcess { pid, used }: &GpuProcess) -> ProcessStatus {
    let process = Process::read(pid);
    ProcessStatus {
        pid,
        user: process.as_ref().and_then(Process::user),
        program: process.as_ref().map(program),
        used_mib: used,
    }
}

/// `None` for a job that has none of the GPUs that can be seen here.
fn job_status(
    node: &Node,
    job: &ClaimedJob,
    jobs: &[ClaimedJob],
    users: &Users,
) -> Option<JobStatus> {
    let mut uses = Vec::new();
    for index in node.gpu_indices() {
        let on_it = job.claims.iter().filter(|claim| claim.is_on(node.gpu(index)));
        uses.extend(on_it.map(|claim| (index, claim)));
    }
    let mut gpus: Vec<GpuIndex> = uses.iter().map(|(index, _)| *index).collect();
    gpus.dedup();
    let first = job.claims.first().filter(|_| !gpus.is_empty())?;
    let process = if first.can_be_seen() { Process::read(first.process.pid) } else { None };
    Some(JobStatus {
        pid: first.process.pid,
        user: Some(user_name(job.uid)),
        command: process.as_ref().and_then(command),
        age_seconds: Some(seconds_since(job.since)),
        gpus,
        ranks: job.claims.len(),
        used_mib: Mib::sum(uses.iter().filter_map(|(index, claim)| users.used(*index, claim))),
        has_claim: true,
        claimed_mib: Mib::sum(uses.iter().filter_map(|(_, claim)| claim.need_mib)),
        jobs_per_gpu: job.terms.jobs_per_gpu,
        cpus: job.cpus(),
        inside_pid: innermost(&job.terms.within, jobs),
    })
}

/// The processes that are on a GPU without a claim for it.
fn without_claim(node: &Node, jobs: &[ClaimedJob], users: &Users) -> Vec<JobStatus> {
    let mut by_pid: BTreeMap<u32, Vec<(GpuIndex, Option<Mib>)>> = BTreeMap::new();
    for index in node.gpu_indices() {
        let gpu = node.gpu(index);
        let claims = || jobs.iter().flat_map(|job| &job.claims).filter(|claim| claim.is_on(gpu));
        for (process, occupant) in gpu.processes.iter().zip(users.on(index)) {
            if !claims().any(|claim| occupant.lineage.contains(&claim.process)) {
                by_pid.entry(process.pid).or_default().push((index, process.used));
            }
        }
    }
    let status = |(pid, uses): (u32, Vec<(GpuIndex, Option<Mib>)>)| {
        let process = Process::read(pid);
        JobStatus {
            pid,
            user: process.as_ref().and_then(Process::user),
            command: process.as_ref().and_then(command),
            age_seconds: process.as_ref().and_then(Process::age).map(|age| age.as_secs()),
            gpus: uses.iter().map(|(index, _)| *index).collect(),
            ranks: 1,
            used_mib: Mib::sum(uses.iter().filter_map(|(_, used)| *used)),
            has_claim: false,
            claimed_mib: None,
            jobs_per_gpu: None,
            cpus: None,
            inside_pid: None,
        }
    };
    by_pid.into_iter().map(status).collect()
}

fn waiter_status(
    waiter: &Waiter,
    earlier: &[Waiter],
    jobs: &[ClaimedJob],
    headway: Headway,
) -> WaiterStatus {
    let demand = &waiter.ticket.demand;
    let process = if waiter.can_be_seen() { Process::read(demand.process.pid) } else { None };
    WaiterStatus {
        place: 1 + earlier
            .iter()
            .filter(|other| demand.queues_behind(&other.ticket.demand))
            .count(),
        pid: demand.process.pid,
        user: user_name(waiter.uid),
        command: process.as_ref().and_then(command),
        waited_seconds: seconds_since(waiter.arrived),
        gpu_count: demand.wants.iter().map(|want| want.spread).fold(0, usize::saturating_add),
        need_mib: demand.wants.iter().filter_map(|want| want.need_mib).max(),
        jobs_per_gpu: demand.limits.jobs_per_gpu,
        max_busy_percent: demand.limits.max_busy,
        progress: headway.progress(usize::MAX).join("; "),
        awaited_gpus: headway.awaited_gpus().collect(),
        collected_gpus: headway.has,
        inside_pid: innermost(&demand.within, jobs),
    }
}

/// The pid of the latest of `jobs`, oldest first, that has one of the claims `within`.
fn innermost(within: &[ProcessId], jobs: &[ClaimedJob]) -> Option<u32> {
    let encloses =
        |job: &&ClaimedJob| job.claims.iter().any(|claim| within.contains(&claim.process));
    Some(jobs.iter().rfind(encloses)?.claims[0].process.pid)
}

fn seconds_since(time: SystemTime) -> u64 {
    time.elapsed().unwrap_or_default().as_secs()
}

/// Anyone can name a process, so its name must not reach the terminal as it is.
fn program(process: &Process) -> String {
    process.name.escape_debug().to_string()
}

/// A process's command line, quoted. For a rank that is still gpurun, it is that of the program.
fn command(process: &Process) -> Option<String> {
    let words = process.arguments();
    let program = program_of_gpurun(&words).filter(|program| !program.is_empty());
    let words = program.unwrap_or(words);
    if words.is_empty() { None } else { Some(quote_all(&words)) }
}

/// The program and its arguments in a command line of gpurun's that runs one.
fn program_of_gpurun(words: &[OsString]) -> Option<Vec<OsString>> {
    match words {
        [_, role, rest @ ..] if role == LAUNCHED => {
            let decoded = segments::of_rank(rest, 0).iter().cloned().map(argv::decode);
            Some(decoded.skip_while(|word| word != "--").skip(1).collect())
        }
        [name, rest @ ..] if file_name(name.as_ref()) == "gpurun" => {
            let split = Split::of(&Env::default(), rest, Definition::Of(&Cli::command()));
            split.subcommand.is_none().then_some(split.command)
        }
        _ => None,
    }
}
