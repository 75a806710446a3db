//! Asking for all of the job's GPUs on a step's nodes.
//!
//! A step inherits its job's request, and with `--overlap` Slurm meets that badly. Before 26.05.3 it
//! can give the same GPU twice in place of two, it gives `--gpus` one GPU per node, and a request for
//! each task is wrong for another number of tasks. So the step makes a request of its own.

use std::ffi::OsString;

use crate::gpu::{likely_vendor, mask, stack};
use crate::node::Vendor;
use crate::site::scheduler::slurm::SlurmAllocation;
use crate::site::scheduler::slurm::scontrol::SlurmJob;
use crate::site::scheduler::slurm::variables::{
    Changes, gpus_per_task, has_gpu_binding, is_for_gpus,
};
use crate::sys::Env;
use crate::sys::command::Variable;

/// The variables from which srun would take the job's request, or something measured by it.
const REQUEST: [&str; 8] = [
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPUS_PER_TASK",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_NTASKS_PER_TRES",
    "SLURM_CPUS_PER_GPU",
    "SLURM_MEM_PER_GPU",
];

/// Makes the request for a step on nodes where the job has `gpus`. It is made in variables, which
/// also reach an srun that mpirun starts.
pub fn request_all(env: &Env, job: &SlurmJob, gpus: &[usize], changes: &mut Changes) {
    if !job.has_whole_gpus || gpus.contains(&0) || env.has("SLURM_GRES") {
        return;
    }
    // A count is safe where every GPU has some of the job's cores next to it, or there is only one.
    // Slurm 22.05 refuses one that any of the job's nodes lacks.
    let is_even = job.gpus().iter().all(|&count| count == gpus[0]);
    if is_even && (job.is_exclusive || gpus[0] == 1) {
        changes.replace_for_srun("SLURM_GPUS_PER_NODE", Some(gpus[0].to_string()));
    } else {
        // Slurm does not count GPUs by socket for a step, and gives it all that the job has on each
        // node, as in any job that asks this way. The price is that the step's own line in sacct
        // counts GPUs twice.
        changes.replace_for_srun("SLURM_GPUS_PER_SOCKET", Some("1".into()));
    }
    changes.hide(&REQUEST);
    if let Some(request) = env.text("SLURM_TRES_PER_TASK") {
        let rest: Vec<&str> = request.split(',').filter(|item| !is_for_gpus(item)).collect();
        changes.replace_for_srun("SLURM_TRES_PER_TASK", (!rest.is_empty()).then(|| rest.join(",")));
    }
    // A step that names any resource inherits none.
    if !job.other_gres.is_empty() {
        changes.replace_for_srun("SLURM_GRES", Some(job.other_gres.join(",")));
    }
}

/// The variables for an mpirun in a Slurm job. It starts a daemon on each node through srun, and
/// each daemon needs all of its node's GPUs.
pub fn for_mpirun(allocation: &SlurmAllocation) -> Vec<Variable> {
    // That srun would wait for the step that we are in.
    let mut changes = Changes::to(&allocation.env);
    changes.variables.push(("SLURM_OVERLAP".into(), Some("1".into())));
    if let Some(job) = allocation.job() {
        request_all(&allocation.env, job, &job.gpus(), &mut changes);
        changes.hide(&["SLURM_GPU_BIND", "SLURM_TRES_BIND"]);
    }
    changes.variables
}

/// The binding that `--gpus-per-task` implies, where the job's variables do not state it.
pub fn implied_binding(env: &Env) -> Option<String> {
    if has_gpu_binding(env) {
        return None;
    }
    Some(format!("--gpu-bind=per_task:{}", gpus_per_task(env)?))
}

/// srun overwrites the masks. If the user narrowed one, that wish has to travel as an option of the
/// ranks. `--gpu-ids` counts as CUDA does, and not as the other vendors' masks do.
pub fn narrowed_masks(env: &Env) -> Vec<OsString> {
    let is_bound =
        gpus_per_task(env).is_some() || has_gpu_binding(env) || env.has("SLURM_NTASKS_PER_GPU");
    let set_by_slurm = env.has("SLURM_STEP_ID") && is_bound;
    let Some(granted) = env.number("SLURM_GPUS_ON_NODE").filter(|_| !set_by_slurm) else {
        return Vec::new();
    };
    let narrowed = |name| {
        env.text(name).filter(|mask| mask.split(',').count() < granted || mask.contains('.'))
    };
    if !mask::MASKS.into_iter().any(|name| narrowed(name).is_some()) {
        return Vec::new();
    }
    let vendor = likely_vendor(env, None);
    let option = |&name: &&'static str| match (narrowed(name)?, vendor) {
        (mask, Vendor::Nvidia) => Some(format!("--gpu-ids={mask}").into()),
        (mask, _) => Some(format!("--set={name}={mask}").into()),
    };
    stack(vendor).masks().iter().filter_map(option).collect()
}
