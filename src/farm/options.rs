//! The options of a task's gpurun: the user's, and those that keep it to its slot.

use std::path::PathBuf;

use super::slots::{Slot, TaskRanks};
use super::tasks::FarmTask;
use crate::fault::Fault;
use crate::options::variables::TASK_NUMBER;
use crate::options::{BindChoice, Count, LauncherChoice, OmpThreads, RunOptions};
use crate::plan::GpusPerRank;
use crate::programs::openmp::{THREADS, users_thread_count};
use crate::runs::Flag;
use crate::site::scheduler;
use crate::site::start::Layout;
use crate::sys::Env;

/// How long a task waits for a GPU. It may have to wait for the farm's own tasks.
const WAIT: &str = "30d";

/// What all of a farm's tasks have in common.
pub struct TaskOptions<'a> {
    options: &'a RunOptions,
    /// The user's command line. The tasks read the configuration files themselves.
    flags: Vec<Flag>,
    pub ranks: TaskRanks<'a>,
}

impl<'a> TaskOptions<'a> {
    /// `flags` are those of the `options` that are from the command line and go on to the tasks.
    pub fn new(env: &Env, options: &'a RunOptions, flags: Vec<Flag>) -> Result<Self, Fault> {
        let settings = &options.settings;
        let of_job = scheduler::task_shape(env).gpus_per_task.map(GpusPerRank::UpTo);
        let set = options.set.iter().map(|variable| variable.variable());
        let threads = match settings.omp_threads {
            OmpThreads::Exactly(count) => Some(count),
            _ if options.unset.iter().any(|name| name == THREADS) => None,
            _ => users_thread_count(&env.with(&Vec::from_iter(set))),
        };
        let gpus = settings.gpus_per_rank.or(of_job).unwrap_or_default();
        let ranks = TaskRanks { layout: layout(options)?, settings, gpus, threads };
        Ok(TaskOptions { options, flags, ranks })
    }

    /// The option that tells a task its number.
    pub fn numbering(number: usize) -> Flag {
        Flag::with("set", format!("{TASK_NUMBER}={number}"))
    }

    /// All the options of a task. `reports` is where its report goes, unless the user names a folder.
    pub fn words(
        &self,
        task: &FarmTask,
        slot: &Slot,
        is_step: bool,
        reports: PathBuf,
    ) -> Vec<String> {
        let settings = &self.options.settings;
        let mut flags = self.flags.clone();
        flags.extend(task.flags.iter().cloned());
        flags.extend([TaskOptions::numbering(task.number), Flag::new("no-log", None)]);
        if self.options.label {
            flags.push(Flag::new("label", None));
        }
        if let Some(named) = &settings.report {
            let folder = if named.is_empty() { reports } else { named.into() };
            flags.push(Flag::with("report", folder.join(task.number.to_string()).display()));
        }
        flags.extend(self.for_launch(slot, is_step));
        flags.extend(self.for_cores(slot));
        if settings.wants_gpus() {
            flags.extend(self.for_gpus(slot));
        }
        flags.iter().map(Flag::word).collect()
    }

    fn for_launch(&self, slot: &Slot, is_step: bool) -> Vec<Flag> {
        let launch = &self.options.launch;
        let mut flags = Vec::new();
        if is_step || launch.launches() {
            flags.push(Flag::with("ntasks", self.ranks.layout.ranks));
            flags.push(Flag::with("nodes", slot.hosts.len()));
        }
        // An mpirun would not keep to the slot's nodes.
        if is_step && launch.launcher == LauncherChoice::Auto {
            flags.push(Flag::with("launcher", "srun"));
        }
        flags
    }

    fn for_cores(&self, slot: &Slot) -> Option<Flag> {
        let settings = &self.options.settings;
        if settings.bind == BindChoice::None {
            let is_open = settings.omp_threads == OmpThreads::Auto && self.ranks.threads.is_none();
            is_open.then(|| Flag::with("omp-threads", settings.cores.unwrap_or(slot.cores)))
        } else {
            let is_open = settings.cores.is_none() && !settings.map_cpu.is_given();
            is_open.then(|| Flag::with("cores", slot.cores))
        }
    }

    fn for_gpus(&self, slot: &Slot) -> Vec<Flag> {
        let mut flags = Vec::new();
        if !self.options.settings.exclusive_gpu {
            flags.extend(self.ranks.jobs_per_gpu().map(|jobs| Flag::with("jobs-per-gpu", jobs)));
        }
        let is_undone = self.flags.iter().any(|flag| flag.name == "no-wait-for-gpu");
        if slot.hosts.len() > 1 {
            // Such a job cannot wait, and need not: the farm keeps its slot for it.
            flags.push(Flag::new("no-wait-for-gpu", None));
        } else if self.options.settings.wait_for_gpu.is_none() && !is_undone {
            flags.push(Flag::with("wait-for-gpu", WAIT));
        }
        flags
    }
}

/// The ranks of one task.
fn layout(options: &RunOptions) -> Result<Layout, Fault> {
    let launch = &options.launch;
    if launch.host.is_some() || launch.hostfile.is_some() {
        return Err(Fault::usage(
            "a farm runs on this node or on those of a Slurm job; drop --host and --hostfile",
        ));
    }
    if launch.ranks_per_gpu.is_some() {
        return Err(Fault::usage(
            "--ranks-per-gpu would give each task all the GPUs; give -n for the ranks of a task, or --jobs-per-gpu for the tasks on a GPU",
        ));
    }
    let (nodes, per_node) = (launch.nodes, launch.ntasks_per_node);
    let ranks = match launch.ntasks {
        Some(Count::Exactly(ranks)) => ranks,
        Some(Count::Auto) => {
            return Err(Fault::usage(
                "-n auto would give each task the whole job; give the number of ranks of one task",
            ));
        }
        None => nodes.unwrap_or(1) * per_node.unwrap_or(1),
    };
    let most = per_node.zip(nodes).map_or(crate::plan::MAX_RANKS, |(each, nodes)| each * nodes);
    if !(nodes.unwrap_or(1)..=most).contains(&ranks) {
        return Err(Fault::usage(format!(
            "a task can have from {} to {most} ranks, and not {ranks}; change -n, -N or --ntasks-per-node",
            nodes.unwrap_or(1)
        )));
    }
    Ok(Layout { ranks, nodes, per_node, ..Layout::default() })
}
