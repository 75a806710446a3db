//! The Slurm job that a launch is made in.

use std::cell::OnceCell;

use super::scontrol::{self, SlurmJob};
use super::variables::{counts_in, inherited_cpus_per_task};
use crate::fault::Fault;
use crate::site::scheduler::HostGpus;
use crate::sys::Env;

pub struct SlurmAllocation {
    pub env: Env,
    pub id: String,
    /// The CPUs on each node.
    pub cpus: Vec<usize>,
    job: OnceCell<Option<SlurmJob>>,
}

impl SlurmAllocation {
    pub fn current(env: &Env) -> Option<SlurmAllocation> {
        Some(SlurmAllocation {
            env: env.clone(),
            id: env.text("SLURM_JOB_ID")?.to_owned(),
            cpus: counts_in(env, "SLURM_JOB_CPUS_PER_NODE").unwrap_or_default(),
            job: OnceCell::new(),
        })
    }

    /// The same, with the controller's answer known already.
    #[cfg(test)]
    pub fn with_record(env: &Env, job: SlurmJob) -> SlurmAllocation {
        SlurmAllocation { job: Some(job).into(), ..SlurmAllocation::current(env).unwrap() }
    }

    /// The controller's record, which is asked for once.
    pub fn job(&self) -> Option<&SlurmJob> {
        self.job.get_or_init(|| SlurmJob::ask(&self.id, scontrol::LIMIT)).as_ref()
    }

    pub fn nodes(&self) -> usize {
        self.env.number("SLURM_JOB_NUM_NODES").unwrap_or(self.cpus.len()).max(1)
    }

    /// How many tasks a plain srun would start.
    pub fn tasks(&self) -> usize {
        if let Some(tasks) = self.env.number("SLURM_NTASKS") {
            return tasks;
        }
        if let Some(each) = self.env.number("SLURM_NTASKS_PER_NODE") {
            return each * self.nodes();
        }
        // Otherwise this variable counts the tasks that would fit. Only some options make srun start them all.
        let fills_nodes =
            self.env.has("SLURM_NTASKS_PER_GPU") || inherited_cpus_per_task(&self.env).is_some();
        match counts_in(&self.env, "SLURM_TASKS_PER_NODE") {
            Some(counts) if fills_nodes => counts.iter().sum(),
            _ => self.nodes(),
        }
    }

    /// The number of components, if it is a heterogeneous job. All else here describes the first.
    pub fn components(&self) -> Option<usize> {
        self.env.number("SLURM_HET_SIZE").filter(|&size| size > 1)
    }

    /// Refuses an option that sizes the launch for the whole job, if we know only a part of that.
    pub fn require_one_component(&self, option: &str) -> Result<(), Fault> {
        let Some(count) = self.components() else { return Ok(()) };
        Err(Fault::usage(format!(
            "{option}: the Slurm job has {count} components, and gpurun launches in only one; use {}",
            in_all_components(count)
        )))
    }

    /// Each node that has GPUs, with their number. The node that we are on may have none.
    pub fn gpus_by_host(&self) -> Result<Vec<HostGpus>, Fault> {
        let job = self.job().ok_or_else(|| {
            let id = &self.id;
            Fault::failed(format!(
                "--ranks-per-gpu: scontrol show job {id} failed; give -n instead"
            ))
        })?;
        let hosts: Vec<_> = job.nodes.iter().filter(|host| host.gpus > 0).cloned().collect();
        if hosts.is_empty() {
            return Err(Fault::failed(
                "--ranks-per-gpu: the Slurm job has no GPU; ask for some with --gres=gpu:2",
            ));
        }
        Ok(hosts)
    }
}

/// The command that runs a program in every component of a heterogeneous job.
pub fn in_all_components(count: usize) -> String {
    format!("srun --het-group=0-{} gpurun PROGRAM", count - 1)
}
