//! The nodes of a farm, and what its tasks could use on each.
//!
//! A child process finds that out, on this node or as a step on a Slurm job's. Slurm's own figures
//! lack the GPUs' memory and count hardware threads, and a driver would leave threads in the farm.

use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::gpu::Purpose;
use crate::launch::{argv, exec_fault};
use crate::leader::{ComponentRanks, Preview};
use crate::options::{LaunchOptions, LauncherChoice, MpsChoice, RankMap, RunOptions, Settings};
use crate::plan::GpusPerRank;
use crate::site::Identity;
use crate::site::hosts::is_this_host;
use crate::site::launcher::srun;
use crate::site::mpi::Flavour;
use crate::site::scheduler::slurm::SlurmAllocation;
use crate::site::scheduler::{self, HostGpus};
use crate::site::start::{HostRanks, Launch, LaunchRequest, Layout};
use crate::sys::{Env, MAX_CPUS, command, file_name, host_name, quota};
use crate::units::{Mib, counted};

/// The role of the gpurun that is asked.
pub const ROLE: &str = "farm-node";

/// Starts an answer on standard output. srun may put a label before it.
const MARK: &str = "GPURUN-NODE ";

/// How long srun may take to reach thousands of nodes.
const LAUNCH_TIME: Duration = Duration::from_secs(300);

/// What the tasks could use on one node, if no other job were there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FarmNode {
    pub name: String,
    /// Its physical cores.
    pub cores: usize,
    /// The free memory of each GPU, where that is known.
    pub gpus: Vec<Option<Mib>>,
}

#[derive(Serialize, Deserialize)]
struct NodeAnswer {
    name: String,
    node: Result<FarmNode, Fault>,
}

/// All the nodes.
pub struct FarmNodes {
    pub list: Vec<FarmNode>,
    /// Whether the tasks are Slurm steps. If not, the list has only this node.
    pub has_steps: bool,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl FarmNodes {
    /// `words` are the `options`, for the nodes.
    pub fn find(env: &Env, options: &RunOptions, words: &[OsString]) -> Result<FarmNodes, Fault> {
        let srun = srun_name(&options.launch.launcher);
        match (SlurmAllocation::current(env), srun) {
            (Some(job), Some(srun)) => FarmNodes::of_job(&job, &srun, options, words),
            (Some(job), None)
                if job.nodes() > 1 && options.launch.launcher != LauncherChoice::Local =>
            {
                Err(Fault::usage(
                    "--launcher: on the nodes of a Slurm job, a farm starts its tasks with srun; drop the option",
                ))
            }
            _ => FarmNodes::here(env, options, words),
        }
    }

    fn here(env: &Env, options: &RunOptions, words: &[OsString]) -> Result<FarmNodes, Fault> {
        let mut nodes = FarmNodes::ask(&Launch::default(), options, words)?;
        let hosts =
            scheduler::hosts(env).and_then(Result::ok).map_or(Vec::new(), |list| list.hosts);
        // Not every scheduler keeps a job to its CPUs.
        let own = hosts.iter().find(|host| is_this_host(&host.name));
        if let Some(slots) =
            own.and_then(|host| host.slots).filter(|_| !options.settings.wants_gpus())
        {
            nodes.list[0].cores = nodes.list[0].cores.min(slots);
        }
        let count = scheduler::allocation(env).map_or(hosts.len(), |job| job.node_count());
        if count > 1 {
            nodes.warnings.push(format!(
                "the job has {count} nodes, and the farm uses only this one, since it needs srun to reach the others"
            ));
        }
        Ok(nodes)
    }

    fn of_job(
        job: &SlurmAllocation,
        srun: &OsString,
        options: &RunOptions,
        words: &[OsString],
    ) -> Result<FarmNodes, Fault> {
        const FIX: &str = "to use only this node, add --launcher local";
        let LaunchOptions { launcher_arg, .. } = &options.launch;
        if srun::chooses_nodes(launcher_arg) {
            return Err(Fault::usage(
                "--launcher-arg chooses nodes or ranks, which a farm does itself; give it -n and -N instead",
            ));
        }
        let srun = (job.env.find_program(srun))
            .ok_or_else(|| Fault::failed(format!("srun is not on PATH; {FIX}")))?;
        let record = job.job().ok_or_else(|| {
            Fault::failed(format!(
                "scontrol show job {} failed, so its nodes are not known; {FIX}",
                job.id
            ))
        })?;
        let needs_gpus =
            options.settings.wants_gpus() && record.gpus().iter().any(|&gpus| gpus > 0);
        let useful = record.nodes.iter().filter(|node| node.gpus > 0 || !needs_gpus);
        let one_rank = |node: &HostGpus| HostRanks { name: node.name.clone(), ranks: 1 };
        let hosts: Vec<HostRanks> = useful.map(one_rank).collect();
        let layout = Layout { ranks: hosts.len(), hosts, ..Layout::default() };
        let request = LaunchRequest {
            env: &job.env,
            layout: &layout,
            flavour: &Flavour::None,
            extra: &[],
            has_other_hosts: true,
        };
        let launch = srun::launch(&srun, Some(job), &request)?;
        let mut nodes = FarmNodes::ask(&launch, options, words)?;
        let place = |node: &FarmNode| layout.hosts.iter().position(|host| host.name == node.name);
        nodes.list.sort_by_cached_key(place);
        nodes.warnings.extend(launch.warnings);
        Ok(FarmNodes { has_steps: true, ..nodes })
    }

    /// Asks the nodes of a launch, or this one if it has no launcher. A node with a fault is left out.
    fn ask(launch: &Launch, options: &RunOptions, words: &[OsString]) -> Result<FarmNodes, Fault> {
        let own_path =
            crate::sys::own_path().map_err(|error| exec_fault("gpurun".as_ref(), &error))?;
        let question = [own_path.into(), format!("--internal={ROLE}").into()];
        let words = argv::encode_all(&[[&launch.rank_options, words].concat()]).concat();
        let line = [&launch.launcher, &question[..], &words].concat();
        let mut process = Command::new(&line[0]);
        command::set_variables(process.args(&line[1..]), &launch.variables);
        let limit = LAUNCH_TIME + options.settings.driver_timeout();
        let output = command::run(&mut process, "", limit)
            .map_err(|error| Fault::failed(exec_fault(&line[0], &error)))?;
        if !output.status.success() {
            let cause = output.stderr.lines().next().unwrap_or("it gave no reason");
            return Err(Fault::failed(format!("cannot start gpurun on the farm's nodes: {cause}")));
        }

        let mut nodes = FarmNodes { list: Vec::new(), has_steps: false, warnings: Vec::new() };
        let mut first_fault = None;
        for (_, json) in output.stdout.lines().filter_map(|line| line.split_once(MARK)) {
            match serde_json::from_str(json).map_err(Fault::failed)? {
                NodeAnswer { node: Ok(node), .. } => nodes.list.push(node),
                NodeAnswer { name, node: Err(fault) } => {
                    nodes.warnings.push(format!("{name} gets no task: {fault}"));
                    first_fault.get_or_insert(fault);
                }
            }
        }
        if nodes.list.is_empty() {
            return Err(
                first_fault.unwrap_or_else(|| Fault::failed("no node of the farm has answered"))
            );
        }
        Ok(nodes)
    }

    /// `8 GPUs`, or `128 cores of 2 nodes` for tasks without a GPU.
    pub fn describe(&self) -> String {
        let gpus: usize = self.list.iter().map(|node| node.gpus.len()).sum();
        let cores: usize = self.list.iter().map(|node| node.cores).sum();
        let resources = if gpus > 0 { counted(gpus, "GPU") } else { counted(cores, "core") };
        match self.list.len() {
            1 => resources,
            nodes => format!("{resources} of {nodes} nodes"),
        }
    }
}

/// The srun that `--launcher` stands for in a Slurm job, if any.
fn srun_name(choice: &LauncherChoice) -> Option<OsString> {
    match choice {
        LauncherChoice::Auto | LauncherChoice::Srun => Some(srun::COMMAND.into()),
        LauncherChoice::Path(path) if file_name(path) == srun::COMMAND => Some(path.into()),
        _ => None,
    }
}

/// The line with which this node answers.
pub fn answer(env: &Env, settings: &Settings) -> String {
    let name = srun::node_name(env).map_or_else(host_name, String::from);
    let node = look(env, settings, &name);
    format!("{MARK}{}\n", serde_json::json!(NodeAnswer { name, node }))
}

fn look(env: &Env, settings: &Settings, name: &str) -> Result<FarmNode, Fault> {
    let preview = Preview::of_launch(env, settings, Purpose::Launch)?;
    let preview = preview.under_launcher(&Identity::detect(env));
    let usable = if settings.wants_gpus() { preview.usable_gpus(settings)? } else { 0 };
    // A rank that asks for every core gets all that the job may use, whoever else is on them.
    let settings = &Settings {
        cores: Some(MAX_CPUS as usize),
        gpus_per_rank: Some(GpusPerRank::Exactly(0)),
        mps: MpsChoice::Off,
        map_cpu: RankMap::default(),
        map_gpu: RankMap::default(),
        ..settings.clone()
    };
    let planned = preview.plan(&[ComponentRanks { settings, count: 1 }])?;
    let quotas = if settings.topology.is_some() { Vec::new() } else { quota::quotas() };
    let cores = quotas
        .iter()
        .map(|quota| quota.cpus as usize)
        .fold(planned.plan.assignments[0].cores, usize::min);
    // If only some may be used, the largest stand for them. A task too many just waits.
    let mut gpus: Vec<Option<Mib>> =
        planned.node.gpus.iter().map(|gpu| gpu.when_idle().free).collect();
    gpus.sort_by(|a, b| b.cmp(a));
    gpus.resize(usable, None);
    Ok(FarmNode { name: name.into(), cores: cores.max(1), gpus })
}
