//! What gpurun asks of a scheduler.

use std::path::Path;

use super::share::NodeShare;
use crate::fault::Fault;
use crate::finding::Finding;
use crate::node::Node;
use crate::site::hosts::HostList;
use crate::site::start::{HostRanks, Launch, LaunchRequest, Layout};
use crate::sys::Env;
use crate::sys::command::Variable;

/// A batch system. Each has a file or a folder here that fills this in.
pub struct Scheduler {
    /// Reads what the job has asked for.
    pub task_shape: fn(&Env) -> Option<TaskShape>,
    /// What a rank's job was given, if the job is one of this scheduler's.
    pub grant: fn(&Env) -> Option<Box<dyn Grant>>,
    /// The same job as `gpurun -n` sees it, to start ranks in.
    pub allocation: fn(&Env) -> Option<Box<dyn Allocation>>,
    /// For a scheduler with no launcher of its own: the job's hosts, if this is one of its jobs.
    pub hosts: fn(&Env) -> Option<Result<HostList, Fault>>,
    /// For one that has no `grant`: what the job has of this node, if this is one of its jobs.
    pub share: fn(&Env, &Node) -> Option<NodeShare>,
    /// Variables from which an mpirun learns the job's hosts.
    pub host_variables: &'static [&'static str],
}

impl Scheduler {
    /// One that gpurun knows nothing about.
    pub const UNKNOWN: Scheduler = Scheduler {
        task_shape: |_| None,
        grant: |_| None,
        allocation: |_| None,
        hosts: |_| None,
        share: |_, _| None,
        host_variables: &[],
    };
}

/// A scheduler's job, in which `gpurun -n` starts ranks.
pub trait Allocation {
    /// What messages call the scheduler.
    fn scheduler_name(&self) -> &'static str;

    /// How many nodes it has.
    fn node_count(&self) -> usize;

    /// The number of ranks for `-n auto`.
    fn task_count(&self) -> Result<usize, Fault>;

    /// Each of its nodes that has GPUs, for `--ranks-per-gpu`. None are listed if it does not manage GPUs.
    fn gpu_hosts(&self) -> Result<Vec<HostGpus>, Fault>;

    /// The command of the scheduler's own launcher.
    fn launcher_name(&self) -> &'static str;

    /// Starts ranks with that launcher, which is the file `launcher`.
    fn launch(&self, launcher: &Path, request: &LaunchRequest) -> Result<Launch, Fault>;

    /// Its hosts, if an mpirun would not find them by itself.
    fn hosts_for_mpirun(&self) -> Option<HostList> {
        None
    }

    /// The hosts of each component of a coupled job, for an mpirun; `None` if they cannot be told.
    fn component_hosts(&self, _layout: &Layout) -> Option<Vec<Vec<HostRanks>>> {
        None
    }

    /// The changes that an mpirun needs in this job.
    fn variables_for_mpirun(&self) -> Vec<Variable> {
        Vec::new()
    }
}

/// A node of a job, with the number of GPUs that the job has there.
#[derive(Clone, Debug, PartialEq)]
pub struct HostGpus {
    pub name: String,
    pub gpus: usize,
}

/// The tasks that a job has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TaskShape {
    /// How many there are in all.
    pub tasks: Option<usize>,
    /// The most that any node has.
    pub most_on_a_node: Option<usize>,
    /// The hardware threads of each.
    pub cpus_per_task: Option<usize>,
    /// The GPUs of each.
    pub gpus_per_task: Option<usize>,
}

impl TaskShape {
    /// For a scheduler that tells only the number of tasks.
    pub fn of_tasks(tasks: Option<usize>) -> Option<TaskShape> {
        Some(TaskShape { tasks: Some(tasks?), ..TaskShape::default() })
    }
}

/// The GPUs of this node, to compare with what the job was granted.
pub struct GpuCounts {
    /// Those that have a device file.
    pub installed: usize,
    /// Those whose file this process may open.
    pub openable: usize,
    /// Those that the driver shows.
    pub shown: usize,
}

/// What the doctor has found out about a process's GPUs.
pub struct GpuAccess<'a> {
    /// How many it can use.
    pub usable: usize,
    /// How many device files no cgroup denies it.
    pub allowed: usize,
    /// A device file that a cgroup denies it.
    pub denied: Option<&'a Path>,
    /// The ranks on its node.
    pub local_size: usize,
}

/// The tasks that one command has started in a job.
pub struct JobStep {
    /// The job's number.
    pub job: usize,
    /// The step's number within it.
    pub number: usize,
    /// The step's hosts, in order.
    pub hosts: Vec<String>,
    /// Which of those this one is.
    pub own_host: usize,
}

/// What a scheduler has given the job that this process is in. `is_task` says that the scheduler
/// itself started the process. Messages name the fix in the scheduler's own options.
pub trait Grant {
    /// The job's id.
    fn job_id(&self) -> &str;

    /// How often the job has been put back in the queue and started again, under the same id.
    fn restarts(&self) -> usize;

    /// Whether the job is one task of a job array.
    fn is_in_array(&self) -> bool;

    /// The id of the part of the job that this process is a task of.
    fn step_id(&self) -> Option<String>;

    /// That part itself.
    fn step(&self) -> Option<JobStep>;

    /// The scheduler's numbers for the GPUs that this task, or the job's script, has.
    fn gpu_numbers(&self) -> Vec<usize>;

    /// The GPUs per task, where no variable states them. This node has `tasks`.
    fn unstated_gpus_per_task(&self, tasks: usize) -> Option<usize>;

    /// Why the GPUs that this process sees are not the job's.
    fn why_not_ours(&self, is_task: bool) -> Option<&'static str>;

    /// Why the job has no GPU here.
    fn why_none_granted(&self) -> &'static str;

    /// Blames the node for `trouble` with its driver, if the job has GPUs here.
    fn blame_node(&self, trouble: &str) -> Option<String>;

    /// Warnings where the node's GPUs differ from what was granted.
    fn warnings(&self, gpus: &GpuCounts, is_task: bool) -> Vec<String>;

    /// What the doctor should say about the job.
    fn findings(&self, access: &GpuAccess) -> Vec<Finding>;
}
