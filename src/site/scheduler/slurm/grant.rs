//! What Slurm has granted on this node, to compare with the GPUs that a rank can see.

use std::sync::LazyLock;
use std::time::Duration;

use super::scontrol::{self, SlurmJob};
use super::variables::{gpus_in, step_id};
use crate::sys::{host_name, number_var, var};
use crate::units::counted;

/// A rank waits no longer than this for the controller, and then goes by what it sees.
const LIMIT: Duration = Duration::from_secs(10);

/// Only so many nodes of a step ask the controller whether the step lacks GPUs.
const NODES_THAT_ASK: usize = 16;

fn node_name() -> String {
    var("SLURMD_NODENAME").unwrap_or_else(host_name)
}

// The controller is asked each of these once, though a job that waits for a GPU plans many times.
static JOB: LazyLock<Option<SlurmJob>> = LazyLock::new(|| {
    // An id alone may be set by hand, as for a program's file names.
    var("SLURM_JOB_NODELIST")?;
    SlurmJob::ask(&var("SLURM_JOB_ID")?, LIMIT)
});
static MANAGED_GPUS: LazyLock<Option<usize>> =
    LazyLock::new(|| scontrol::gpus_of_node(&node_name(), LIMIT));
static GPUS_PER_TASK: LazyLock<Option<usize>> =
    LazyLock::new(|| gpus_in(&scontrol::request_per_task(&step_id()?, LIMIT)?));

/// The GPUs that our step, or batch script, has on this node. It is not set for none.
fn step_gpus() -> Option<usize> {
    number_var("SLURM_GPUS_ON_NODE").filter(|&gpus| gpus > 0)
}

/// How many GPUs the job that we are in has on this node.
pub fn job_gpus_here() -> Option<usize> {
    Some(JOB.as_ref()?.gpus_on(&var("SLURMD_NODENAME")?))
}

/// Whether the job that we are in has any GPU; `None` if Slurm cannot be asked.
pub fn job_has_gpus() -> Option<bool> {
    Some(JOB.as_ref()?.gpus().iter().any(|&gpus| gpus > 0))
}

/// The `--gpus-per-task` given to srun itself, for which Slurm before 23.11 sets no variable. It is
/// asked for only if each of this node's `tasks` could have two.
pub fn unstated_gpus_per_task(tasks: usize) -> Option<usize> {
    step_gpus().filter(|&gpus| gpus >= 2 * tasks)?;
    *GPUS_PER_TASK
}

const NONE_ASKED: &str = "the Slurm job has none here; ask for one with --gres=gpu:1";
const NONE_IN_STEP: &str = "the Slurm step has none of its job's; give srun --gres=gpu:1";

/// Why the GPUs that a rank sees are not its own, with the fix. Without a device cgroup, a job
/// that asked for none sees all that Slurm has given to others.
pub fn why_not_ours(is_task: bool) -> Option<&'static str> {
    // A prolog or an epilog acts for the node.
    if step_gpus().is_some() || var("SLURM_SCRIPT_CONTEXT").is_some() {
        return None;
    }
    let granted = JOB.as_ref()?.gpus_on(&node_name());
    let managed = (*MANAGED_GPUS)?;
    if granted >= managed {
        None
    } else if granted == 0 {
        Some(NONE_ASKED)
    } else {
        // Slurm before 21.08 sets only the mask.
        (is_task && var("CUDA_VISIBLE_DEVICES").is_none()).then_some(NONE_IN_STEP)
    }
}

/// Blames the node for `trouble` with its driver, if our step has GPUs here.
pub fn blame_node(trouble: &str) -> Option<String> {
    Some(format!(
        "Slurm granted {} here, but {trouble}, so the node is at fault; \
         tell its administrators, and meanwhile submit with --exclude={}",
        counted(step_gpus()?, "GPU"),
        node_name()
    ))
}

/// A warning if the driver shows fewer GPUs than our step has and may open.
pub fn lost_gpus(shown: usize, openable: usize) -> Option<String> {
    step_gpus().filter(|&gpus| 0 < shown && shown < gpus.min(openable))?;
    blame_node(&format!("the driver shows only {shown}"))
}

/// Why a step has no GPU here, with the fix.
pub fn why_none_granted() -> &'static str {
    let is_in_job = JOB.as_ref().is_some_and(|job| job.gpus_on(&node_name()) > 0);
    if is_in_job { NONE_IN_STEP } else { NONE_ASKED }
}

/// A warning if our step has fewer GPUs here than its job. The node has `installed` in all.
pub fn shortfall(installed: usize) -> Option<String> {
    let gpus = step_gpus().filter(|&gpus| gpus != installed)?;
    number_var("SLURM_NODEID").filter(|&id| id < NODES_THAT_ASK)?;
    let granted = job_gpus_here().filter(|&granted| granted > gpus)?;
    Some(format!(
        "this step has only {gpus} of the job's {granted} GPUs here; \
         srun was asked for fewer, or its --overlap has lost some, which a plain gpurun -n avoids"
    ))
}
