//! The steps of `gpurun farm`.
//!
//! Overlapping steps get no help from Slurm in choosing their nodes, and only the farm knows where
//! there is room. It tells each task's `gpurun -n` in a variable.

use std::ffi::OsString;

use super::users_options::{CHOOSES_NODES, names_any};
use crate::fault::Fault;
use crate::options::variables::TASK_NUMBER;
use crate::site::scheduler::slurm::allocation::SlurmAllocation;
use crate::site::start::{HostRanks, Layout};
use crate::sys::Env;

/// Holds a task's nodes with their ranks, as in `n1:4,n2:2`.
pub const TASK_HOSTS: &str = "GPURUN_TASK_HOSTS";

/// The value of that variable.
pub fn task_hosts(hosts: &[HostRanks]) -> Option<String> {
    Layout { hosts: hosts.to_vec(), ..Layout::default() }.host_list()
}

/// The layout that a farm has chosen for this launch, if it is one of its tasks.
pub fn layout_of_task(env: &Env) -> Option<Layout> {
    let host = |entry: &str| {
        let (name, ranks) = entry.rsplit_once(':')?;
        Some(HostRanks { name: name.into(), ranks: ranks.parse().ok()? })
    };
    let hosts: Vec<HostRanks> =
        env.text(TASK_HOSTS)?.split(',').map(host).collect::<Option<_>>()?;
    let ranks = hosts.iter().map(|host| host.ranks).sum();
    Some(Layout { ranks, nodes: Some(hosts.len()), hosts, ..Layout::default() })
}

/// Refuses to start srun or an mpirun from inside a task, since they know nothing of the farm's slots.
pub fn require_no_task(env: &Env) -> Result<(), Fault> {
    if !env.has(TASK_NUMBER) || env.has(TASK_HOSTS) {
        return Ok(());
    }
    // In a step, the variables count only the step's nodes.
    let job = SlurmAllocation::current(env);
    if job.as_ref().and_then(SlurmAllocation::job).is_some_and(|job| job.nodes.len() > 1) {
        return Err(Fault::usage(
            "this is a task of a farm, and its own ranks would reach other tasks' nodes and GPUs; \
             give -n to gpurun farm instead",
        ));
    }
    Ok(())
}

/// Whether a step's output says that Slurm has refused it because its job is over. That starts at
/// the time limit, up to half a minute before Slurm's signal.
pub fn says_job_is_over(output: &str) -> bool {
    output.lines().last().is_some_and(|line| {
        line.starts_with("srun: error: ") && line.ends_with("already completing or completed")
    })
}

/// Whether the user's arguments for srun would choose a step's nodes or ranks.
pub fn chooses_nodes(args: &[OsString]) -> bool {
    names_any(args, CHOOSES_NODES)
}

/// Slurm's name for the node that this task of a step is on.
pub fn node_name(env: &Env) -> Option<&str> {
    env.text("SLURMD_NODENAME")
}
