//! Who this process is in its job.
//!
//! Outer launchers leave stale variables behind, so no fixed order of variables is right. The
//! nearest launcher among our ancestors says which to trust, and that process also names the
//! launch on this node. Where `/proc` hides it, the variables alone decide.

use std::collections::HashMap;

use super::launcher::{LAUNCHERS, Launcher, Lineage, Visibility, has_rank_variable};
use crate::sys::process::{Process, ProcessId};
use crate::sys::{self, Env};

/// This process's place in its launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// What started it; `None` for a process on its own.
    pub launcher: Option<&'static Launcher>,
    /// That launcher's process on this node, where it can be seen.
    pub launcher_pid: Option<u32>,
    /// Its rank in the job.
    pub rank: usize,
    /// The number of ranks in the job, as far as the launcher tells.
    pub size: usize,
    /// Whether it does tell. If not, `size` counts only this node's.
    pub size_is_known: bool,
    /// Its rank on this node.
    pub local_rank: usize,
    /// The number of ranks on this node.
    pub local_size: usize,
    /// The same for all ranks of this launch on this node, and for no other process.
    pub launch: String,
}

/// The launcher that `process` is, if any. The inner ones have the vaguest marks, so they are tried last.
fn recognise(env: &Env, process: &Process) -> Option<&'static Launcher> {
    LAUNCHERS.iter().rfind(|launcher| (launcher.is_process)(env, process))
}

impl Identity {
    /// Works it out from `/proc` and the environment.
    pub fn detect(env: &Env) -> Identity {
        if !has_rank_variable(env) {
            return Identity::alone();
        }
        Identity::of(env, Process::current())
    }

    /// The same for another process, if it has a launcher's variables and we may read them.
    pub fn of_process(process: &Process) -> Option<Identity> {
        let env = process.environment().filter(has_rank_variable)?;
        Some(Identity::of(&env, Some(process.clone())))
    }

    fn of(env: &Env, me: Option<Process>) -> Identity {
        let mut is_under_root = me.as_ref().is_some_and(|me| me.parent != 0);
        for ancestor in me.clone().into_iter().flat_map(Process::lineage).skip(1) {
            if let Some(launcher) = recognise(env, &ancestor) {
                let lineage = Lineage { rank: me.as_ref(), launcher: Some(&ancestor) };
                return Identity::under(launcher, env, &lineage).unwrap_or_else(Identity::alone);
            }
            // With hidepid, the walk ends early, at a child of one of root's processes.
            is_under_root = ancestor.parent != 0;
        }
        let lineage = Lineage { rank: me.as_ref(), launcher: None };
        Identity::from_variables(env, &lineage, is_under_root).unwrap_or_else(Identity::alone)
    }

    /// For a process with no launcher among the ancestors that it can see.
    fn from_variables(env: &Env, lineage: &Lineage, is_under_root: bool) -> Option<Identity> {
        let read = |launcher| Identity::under(launcher, env, lineage);
        if is_under_root {
            // A launcher of the user's own would have been on the way, so its variables are stale.
            let mut daemons =
                LAUNCHERS.iter().filter(|known| known.visibility == Visibility::Daemon);
            if let Some(identity) = daemons.find_map(read) {
                return Some(identity);
            }
        }
        LAUNCHERS.iter().filter(|known| known.visibility != Visibility::Always).find_map(read)
    }

    fn under(launcher: &'static Launcher, env: &Env, lineage: &Lineage) -> Option<Identity> {
        let local_rank = env.number(launcher.local_rank_variable)?;
        let numbers = (launcher.read_numbers)(env, lineage)?;
        if local_rank >= numbers.local_size {
            return None;
        }
        let launch = match lineage.launcher {
            Some(process) if !launcher.serves_many_launches => process.id.to_string(),
            _ => {
                let value = |name: &&str| env.text(name).unwrap_or_default();
                launcher.launch_variables.iter().map(value).collect::<Vec<_>>().join(".")
            }
        };
        Some(Identity {
            launcher: Some(launcher),
            launcher_pid: lineage.launcher.map(|process| process.id.pid),
            rank: numbers.rank.unwrap_or(local_rank),
            size: numbers.size.unwrap_or(0).max(numbers.local_size),
            size_is_known: numbers.size.is_some(),
            local_rank,
            local_size: numbers.local_size,
            launch: format!("{}/{launch}", launcher.key),
        })
    }

    /// The calling process as a job of its own.
    pub fn alone() -> Identity {
        Identity {
            launcher: None,
            launcher_pid: None,
            rank: 0,
            size: 1,
            size_is_known: true,
            local_rank: 0,
            local_size: 1,
            launch: ProcessId::current().to_string(),
        }
    }

    /// The processes that the launcher has started on this node, by local rank, as far as they show.
    pub fn local_processes(&self) -> HashMap<usize, Process> {
        let children = Process::all().filter(|process| Some(process.parent) == self.launcher_pid);
        let with_rank = |process: Process| {
            Some((process.variable(self.launcher?.local_rank_variable)?.parse().ok()?, process))
        };
        children.filter(|process| !process.is_helper()).filter_map(with_rank).collect()
    }

    /// This user's processes of the launcher: the one on this node, and the command that has started
    /// it if that is another, as Hydra's mpiexec is.
    pub fn launcher_processes(&self) -> Vec<ProcessId> {
        let commands = self.launcher.map_or(&[][..], |launcher| launcher.commands);
        let is_command =
            |process: &Process| commands.iter().any(|name| process.name.starts_with(name));
        let Some(nearest) = self.launcher_pid.and_then(Process::read) else { return Vec::new() };
        let command = Process::read(nearest.parent).filter(is_command);
        let all = [nearest].into_iter().chain(command);
        all.filter(|process| process.uid() == Some(sys::uid())).map(|process| process.id).collect()
    }

    /// Whether the scheduler itself started this process, as one of its tasks.
    pub fn is_task(&self) -> bool {
        self.launcher.is_some_and(|launcher| launcher.starts_tasks)
    }

    /// Whether the job may have more ranks than `count`.
    pub fn may_exceed(&self, count: usize) -> bool {
        self.size > count || !self.size_is_known
    }

    /// Names this very rank of this very launch.
    pub fn token(&self) -> String {
        format!("{}/{}", self.launch, self.rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 \
        OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE=77";
    const SRUN: &str = "SLURM_JOB_ID=9 SLURM_STEP_ID=2 SLURM_PROCID=4 SLURM_STEP_NUM_TASKS=6 \
        SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=4,2 SLURM_NODEID=1";

    /// The identity in a few words, for a process whose launcher is hidden.
    fn read(variables: &str, is_under_root: bool) -> Option<String> {
        let pairs: Vec<_> = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        let found = Identity::from_variables(&Env::of(&pairs), &Lineage::default(), is_under_root)?;
        let Identity { launch, rank, size, local_rank, local_size, .. } = found;
        Some(format!("{launch}: {rank} of {size}, here {local_rank} of {local_size}"))
    }

    #[test]
    fn each_launchers_variables_are_read() {
        for (variables, expected) in [
            (OPEN_MPI, "OpenMpi/77: 5 of 8, here 1 of 4"),
            (SRUN, "Srun/9.2: 4 of 6, here 0 of 2"),
            (
                "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_PORT=29500",
                "Torchrun/.29500: 3 of 4, here 1 of 2",
            ),
            (
                "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2",
                "Hydra/.: 2 of 4, here 0 of 2",
            ),
            (
                "PMI_PORT=n1:1 PMI_ID=1 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2",
                "Hydra/.: 1 of 2, here 1 of 2",
            ),
            (
                "MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MV2_COMM_WORLD_LOCAL_RANK=0 \
                 MV2_COMM_WORLD_LOCAL_SIZE=1 MPIRUN_ID=6",
                "Mvapich/6: 1 of 2, here 0 of 1",
            ),
            (
                "FLUX_TASK_RANK=4 FLUX_JOB_SIZE=5 FLUX_JOB_NNODES=2 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_ID=f",
                "Flux/f: 4 of 5, here 1 of 2",
            ),
            (
                "PALS_RANKID=3 PMI_SIZE=4 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 PALS_APID=a",
                "Pals/a: 3 of 4, here 1 of 2",
            ),
            (
                "JSM_NAMESPACE_RANK=7 JSM_NAMESPACE_SIZE=12 JSM_NAMESPACE_LOCAL_RANK=1 \
                 JSM_NAMESPACE_LOCAL_SIZE=6 LSB_JOBID=8 PMIX_NAMESPACE=2",
                "Jsrun/8.2: 7 of 12, here 1 of 6",
            ),
        ] {
            assert_eq!(read(variables, false).as_deref(), Some(expected));
        }
    }

    #[test]
    fn the_inner_launcher_counts_unless_it_would_have_been_seen() {
        let both = format!("{SRUN} {OPEN_MPI}");
        assert_eq!(read(&both, false), read(OPEN_MPI, false));
        assert_eq!(read(&both, true), read(SRUN, false));
    }

    #[test]
    fn stale_or_impossible_variables_make_no_rank() {
        assert_eq!(read("GPURUN_LAUNCH_RANK=0 GPURUN_LAUNCH_SIZE=2", false), None);
        assert_eq!(read("LOCAL_RANK=0 LOCAL_SIZE=2 RANK=0 WORLD_SIZE=2 CROSS_RANK=0", false), None);
        assert_eq!(read(&OPEN_MPI.replace("LOCAL_RANK=1", "LOCAL_RANK=4"), false), None);
        assert_eq!(read(&SRUN.replace("STEP_ID=2", "STEP_ID=4294967290"), false), None);
    }
}
