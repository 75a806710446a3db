//! What Slurm has granted on this node, to compare with the GPUs that a rank can see.

use std::cell::OnceCell;
use std::time::Duration;

use super::scontrol::{self, SlurmJob};
use super::variables::{gpus_in, gpus_per_task, most_tasks_on_a_node, step_id};
use crate::finding::{Finding, Severity};
use crate::gpu::mask;
use crate::site::hosts::ranges;
use crate::site::scheduler::interface::{GpuAccess, GpuCounts, Grant, JobStep};
use crate::sys::{Env, host_name};
use crate::units::counted;

/// A rank waits no longer than this for the controller, and then goes by what it sees.
const LIMIT: Duration = Duration::from_secs(10);

/// Only so many nodes of a step ask the controller whether the step lacks GPUs.
const NODES_THAT_ASK: usize = 16;

const NONE_ASKED: &str = "the Slurm job has none here; ask for one with --gres=gpu:1";
const NONE_IN_STEP: &str = "the Slurm step has none of its job's; give srun --gres=gpu:1";

/// The controller is asked each question once, though a job that waits for a GPU plans many times.
#[derive(Default)]
struct SlurmGrant {
    env: Env,
    id: String,
    job: OnceCell<Option<SlurmJob>>,
    managed_gpus: OnceCell<Option<usize>>,
    gpus_per_task: OnceCell<Option<usize>>,
}

pub fn grant(env: &Env) -> Option<Box<dyn Grant>> {
    let id = env.text("SLURM_JOB_ID")?.to_owned();
    Some(Box::new(SlurmGrant { env: env.clone(), id, ..SlurmGrant::default() }))
}

impl SlurmGrant {
    fn node_name(&self) -> String {
        self.env.text("SLURMD_NODENAME").map_or_else(host_name, String::from)
    }

    fn job(&self) -> Option<&SlurmJob> {
        // An id alone may be set by hand, as for a program's file names.
        self.env.text("SLURM_JOB_NODELIST")?;
        self.job.get_or_init(|| SlurmJob::ask(&self.id, LIMIT)).as_ref()
    }

    /// The GPUs that our step, or batch script, has on this node. It is not set for none.
    fn step_gpus(&self) -> Option<usize> {
        self.env.number("SLURM_GPUS_ON_NODE").filter(|&gpus| gpus > 0)
    }

    /// The GPUs that the whole job has on this node.
    fn job_gpus(&self) -> Option<usize> {
        Some(self.job()?.gpus_on(self.env.text("SLURMD_NODENAME")?))
    }

    /// A warning if the driver shows fewer GPUs than our step has and may open.
    fn lost_gpus(&self, gpus: &GpuCounts) -> Option<String> {
        if gpus.shown == 0 || gpus.shown >= self.step_gpus()?.min(gpus.openable) {
            return None;
        }
        self.blame_node(&format!("the driver shows only {}", gpus.shown))
    }

    /// A warning if our step has fewer GPUs here than its job. The node has `installed` in all.
    fn shortfall(&self, installed: usize) -> Option<String> {
        let gpus = self.step_gpus()?;
        if gpus == installed || self.env.number("SLURM_NODEID")? >= NODES_THAT_ASK {
            return None;
        }
        let granted = self.job_gpus().filter(|&granted| granted > gpus)?;
        Some(format!(
            "this step has only {gpus} of the job's {granted} GPUs here; \
             srun was asked for fewer, or its --overlap has lost some, which a plain gpurun -n avoids"
        ))
    }

    fn no_gpu_requested(&self, access: &GpuAccess) -> Option<Finding> {
        if self.job()?.gpus().iter().any(|&gpus| gpus > 0) {
            return None;
        }
        let severity = if access.usable == 0 { Severity::Fault } else { Severity::Warning };
        let finding = severity
            .of("slurm-no-gpu", "this Slurm job asked for no GPU")
            .seen(format!("scontrol show job {} lists none", self.id));
        Some(finding.fix("sbatch --gres=gpu:1 ..."))
    }

    fn per_task_cgroups(&self, access: &GpuAccess) -> Option<Finding> {
        let evidence = self.denial_in_this_step(access).or_else(|| self.denial_in_later_steps())?;
        let title = "each task can open only its own GPU, which breaks CUDA IPC and GPU-aware MPI within a node";
        let fix = "srun --gpus-per-node=N --gpu-bind=none gpurun PROGRAM  # not --gpus-per-task";
        Some(Severity::Warning.of("per-task-cgroups", title).seen(evidence).fix(fix))
    }

    fn denial_in_this_step(&self, access: &GpuAccess) -> Option<String> {
        if access.local_size == 1 {
            return None;
        }
        let file = access.denied?.display();
        let granted = self.job_gpus().filter(|&gpus| gpus > access.allowed)?;
        Some(format!("the job has {granted} GPUs here, and a cgroup denies this task {file}"))
    }

    fn denial_in_later_steps(&self) -> Option<String> {
        let each = gpus_per_task(&self.env)?;
        if most_tasks_on_a_node(&self.env)? <= 1
            || scontrol::setting("ConstrainDevices", Duration::from_secs(20))? != "yes"
        {
            return None;
        }
        Some(format!("the job has --gpus-per-task={each}, and the cluster ConstrainDevices=yes"))
    }
}

impl Grant for SlurmGrant {
    fn job_id(&self) -> &str {
        &self.id
    }

    fn restarts(&self) -> usize {
        self.env.number("SLURM_RESTART_COUNT").unwrap_or(0)
    }

    fn is_in_array(&self) -> bool {
        self.env.has("SLURM_ARRAY_TASK_ID")
    }

    fn step_id(&self) -> Option<String> {
        step_id(&self.env)
    }

    /// Slurm before 23.11 sets no variable for the `--gpus-per-task` given to srun itself. The
    /// controller is asked only if each task could have two.
    fn step(&self) -> Option<JobStep> {
        Some(JobStep {
            job: self.id.parse().ok()?,
            number: self.env.number("SLURM_STEP_ID")?,
            hosts: ranges::expand(self.env.text("SLURM_STEP_NODELIST")?)?,
            own_host: self.env.number("SLURM_NODEID")?,
        })
    }

    fn gpu_numbers(&self) -> Vec<usize> {
        let list = self.env.text("SLURM_STEP_GPUS").or(self.env.text("SLURM_JOB_GPUS"));
        list.unwrap_or_default().split(',').filter_map(|number| number.parse().ok()).collect()
    }

    fn unstated_gpus_per_task(&self, tasks: usize) -> Option<usize> {
        if self.step_gpus()? < 2 * tasks {
            return None;
        }
        let ask = || gpus_in(&scontrol::request_per_task(&self.step_id()?, LIMIT)?);
        *self.gpus_per_task.get_or_init(ask)
    }

    /// Without a device cgroup, a job that asked for no GPU sees all that Slurm has given to others.
    fn why_not_ours(&self, is_task: bool) -> Option<&'static str> {
        // A prolog or an epilog acts for the node.
        if self.step_gpus().is_some() || self.env.has("SLURM_SCRIPT_CONTEXT") {
            return None;
        }
        let node = self.node_name();
        let granted = self.job()?.gpus_on(&node);
        let managed = (*self.managed_gpus.get_or_init(|| scontrol::gpus_of_node(&node, LIMIT)))?;
        if granted >= managed {
            None
        } else if granted == 0 {
            Some(NONE_ASKED)
        } else if is_task && !mask::MASKS.iter().any(|name| self.env.has(name)) {
            // Slurm before 21.08 sets only the mask.
            Some(NONE_IN_STEP)
        } else {
            None
        }
    }

    fn why_none_granted(&self) -> &'static str {
        let is_in_job = self.job().is_some_and(|job| job.gpus_on(&self.node_name()) > 0);
        if is_in_job { NONE_IN_STEP } else { NONE_ASKED }
    }

    fn blame_node(&self, trouble: &str) -> Option<String> {
        Some(format!(
            "Slurm granted {} here, but {trouble}, so the node is at fault; \
             tell its administrators, and meanwhile submit with --exclude={}",
            counted(self.step_gpus()?, "GPU"),
            self.node_name()
        ))
    }

    fn warnings(&self, gpus: &GpuCounts, is_task: bool) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.lost_gpus(gpus));
        if is_task {
            warnings.extend(self.shortfall(gpus.installed));
        }
        warnings
    }

    fn findings(&self, access: &GpuAccess) -> Vec<Finding> {
        self.no_gpu_requested(access).into_iter().chain(self.per_task_cgroups(access)).collect()
    }
}
