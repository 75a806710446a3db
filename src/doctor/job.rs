//! The Slurm job that we are in, and the claims folder.

use std::path::Path;
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::Machine;
use crate::broker::{self, Store};
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Warning};
use crate::gpu::nvidia::devices;
use crate::site::Identity;
use crate::site::scheduler::slurm;
use crate::sys::command::quote;
use crate::sys::{read_value, var};

pub fn examine(identity: &Identity, machine: &Machine) -> Vec<Finding> {
    [no_gpu_requested(machine), per_task_cgroups(identity), private_claims()]
        .into_iter()
        .flatten()
        .chain(broken_claims())
        .collect()
}

fn no_gpu_requested(machine: &Machine) -> Option<Finding> {
    let id = var("SLURM_JOB_ID").filter(|_| slurm::grant::job_has_gpus() == Some(false))?;
    let severity = if machine.gpus.is_empty() { Fault } else { Warning };
    let finding = severity
        .of("slurm-no-gpu", "this Slurm job asked for no GPU")
        .seen(format!("scontrol show job {id} lists none"));
    Some(finding.fix("sbatch --gres=gpu:1 ..."))
}

fn per_task_cgroups(identity: &Identity) -> Option<Finding> {
    let in_this_step = || {
        let (denied, open): (Vec<_>, Vec<_>) = devices::gpu_files()
            .into_iter()
            .partition(|file| access(file, Access::READ_OK) == Err(Errno::PERM));
        let file = denied.first().filter(|_| identity.local_size > 1)?;
        let allocated = slurm::grant::job_gpus_here().filter(|&gpus| gpus > open.len())?;
        Some(format!(
            "the job has {allocated} GPUs here, and a cgroup denies this task {}",
            file.display()
        ))
    };
    let in_steps_to_come = || {
        let each = slurm::gpus_per_task().filter(|_| slurm::most_tasks_on_a_node() > Some(1))?;
        let constrained = slurm::setting("ConstrainDevices", Duration::from_secs(20))? == "yes";
        constrained.then(|| {
            format!("the job has --gpus-per-task={each}, and the cluster ConstrainDevices=yes")
        })
    };
    let evidence = in_this_step().or_else(in_steps_to_come)?;
    let finding = Warning.of("per-task-cgroups", "each task can open only its own GPU, which breaks CUDA IPC and GPU-aware MPI within a node");
    Some(
        finding
            .seen(evidence)
            .fix("srun --gpus-per-node=N --gpu-bind=none gpurun PROGRAM  # not --gpus-per-task"),
    )
}

/// The device and inner path of the mount that holds `path`, as a process sees it.
fn mount_of(path: &Path, pid: &str) -> Option<(String, String)> {
    let table = read_value(format!("/proc/{pid}/mountinfo"))?;
    let mounts = table
        .lines()
        .map(|line| line.split(' ').collect::<Vec<_>>())
        .filter(|fields| fields.len() > 4 && path.starts_with(fields[4]));
    // Of equally deep mounts the last one covers the others.
    mounts
        .max_by_key(|fields| fields[4].len())
        .map(|fields| (fields[2].to_owned(), fields[3].to_owned()))
}

fn private_claims() -> Option<Finding> {
    let folder = broker::folder();
    let (ours, systems) = (mount_of(&folder, "self")?, mount_of(&folder, "1")?);
    let finding = Warning.of(
        "claims-private",
        "the claims folder is private to this job, so other jobs on the node do not see its claims",
    );
    let evidence = format!("{} is on another mount here than for process 1", quote(&folder));
    (ours != systems).then(|| {
        finding
            .seen(evidence)
            .fix("export GPURUN_STATE_DIR=FOLDER  # local to the node and shared by its jobs")
    })
}

fn broken_claims() -> Vec<Finding> {
    let mut store = Store::open();
    store.claims();
    let finding = |warning| {
        Warning
            .of("claims-broken", "claims between jobs do not work fully")
            .seen(warning)
            .fix("export GPURUN_STATE_DIR=FOLDER")
    };
    store.warnings.into_iter().map(finding).collect()
}
