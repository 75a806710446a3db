//! Who this process is in its job.
//!
//! Outer launchers leave stale variables behind, so no fixed order of variables is right. The
//! nearest launcher among our ancestors says which to trust, and that process also names the
//! launch on this node. Where `/proc` hides it, the variables alone decide.

use std::collections::HashMap;

use super::launcher::local;
use super::scheduler::slurm;
use crate::launch::Launcher;
use crate::sys::process::{Process, ProcessId};
use crate::sys::{number_var, var};

/// This process's place in its launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// What started it; `None` for a process on its own.
    pub launcher: Option<Launcher>,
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

/// The variables by which a launcher tells a rank who it is.
struct Convention {
    launcher: Launcher,
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    local_size: fn() -> Option<usize>,
    /// Variables that tell one launch from another.
    step: &'static [&'static str],
}

/// Innermost first, as launchers are usually nested.
const CONVENTIONS: [Convention; 8] = [
    Convention {
        launcher: Launcher::Torchrun,
        rank: "RANK",
        size: "WORLD_SIZE",
        local_rank: "LOCAL_RANK",
        local_size: || number_var("LOCAL_WORLD_SIZE"),
        step: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
    },
    Convention {
        launcher: Launcher::Local,
        rank: local::RANK,
        size: local::SIZE,
        local_rank: local::RANK,
        local_size: || number_var(local::SIZE),
        step: &[local::PARENT],
    },
    Convention {
        launcher: Launcher::OpenMpi,
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_size: || number_var("OMPI_COMM_WORLD_LOCAL_SIZE"),
        step: &["PMIX_NAMESPACE"],
    },
    Convention {
        launcher: Launcher::Hydra,
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        local_size: || number_var("MPI_LOCALNRANKS"),
        step: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Convention {
        launcher: Launcher::Mvapich,
        rank: "MV2_COMM_WORLD_RANK",
        size: "MV2_COMM_WORLD_SIZE",
        local_rank: "MV2_COMM_WORLD_LOCAL_RANK",
        local_size: || number_var("MV2_COMM_WORLD_LOCAL_SIZE"),
        step: &["MPIRUN_ID"],
    },
    Convention {
        launcher: Launcher::Flux,
        rank: "FLUX_TASK_RANK",
        size: "FLUX_JOB_SIZE",
        local_rank: "FLUX_TASK_LOCAL_ID",
        local_size: flux_local_size,
        step: &["FLUX_JOB_ID"],
    },
    Convention {
        launcher: Launcher::Pals,
        rank: "PALS_RANKID",
        size: "PMI_SIZE",
        local_rank: "PALS_LOCAL_RANKID",
        local_size: || number_var("PALS_LOCAL_SIZE"),
        step: &["PALS_APID"],
    },
    Convention {
        launcher: Launcher::Srun,
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        local_size: slurm::tasks_on_this_node,
        step: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

/// Flux exports no local size, so its default layout is assumed: blocks, the larger ones first.
fn flux_local_size() -> Option<usize> {
    let (size, nodes) =
        (number_var("FLUX_JOB_SIZE")?, number_var("FLUX_JOB_NNODES").unwrap_or(1).max(1));
    let first_here =
        number_var("FLUX_TASK_RANK")?.checked_sub(number_var("FLUX_TASK_LOCAL_ID")?)?;
    Some(size / nodes + usize::from(first_here < size % nodes * (size / nodes + 1)))
}

impl Convention {
    fn read(&self, me: Option<&Process>, parent: Option<&Process>) -> Option<Identity> {
        if self.launcher == Launcher::Srun && !is_slurm_task(me, parent) {
            return None;
        }
        let (local_rank, local_size) = (number_var(self.local_rank)?, (self.local_size)()?);
        let launch = match parent {
            Some(parent) => parent.id.to_string(),
            None => self
                .step
                .iter()
                .map(|name| var(name).unwrap_or_default())
                .collect::<Vec<_>>()
                .join("."),
        };
        let (rank, size) = if self.launcher == Launcher::Hydra && uses_pmi_port(parent) {
            (number_var("PMI_ID"), None)
        } else {
            (number_var(self.rank), number_var(self.size))
        };
        (local_rank < local_size).then(|| Identity {
            launcher: Some(self.launcher),
            launcher_pid: parent.map(|parent| parent.id.pid),
            rank: rank.unwrap_or(local_rank),
            size: size.unwrap_or(0).max(local_size),
            size_is_known: size.is_some(),
            local_rank,
            local_size,
            launch: format!("{:?}/{launch}", self.launcher),
        })
    }
}

/// With `-pmi-port`, Hydra gives `PMI_PORT` and `PMI_ID` in place of its usual variables. Either
/// set may also be left over from an outer launcher, and then the proxy has it too.
fn uses_pmi_port(proxy: Option<&Process>) -> bool {
    var("PMI_PORT").is_some_and(|port| {
        let is_stale = proxy.and_then(|proxy| proxy.was_given("PMI_PORT", &port));
        var("PMI_RANK").is_none() || is_stale == Some(false)
    })
}

/// A batch script and an interactive shell have a rank's variables too.
fn is_slurm_task(me: Option<&Process>, stepd: Option<&Process>) -> bool {
    const FIRST_SPECIAL_STEP: usize = 0xffff_fff0;
    // An srun inside such a shell inherits the variable, but not the terminal.
    let in_shell = var("SLURM_PTY_PORT").is_some() && me.is_none_or(|me| me.has_terminal);
    // A job submitted from inside a step inherits that step's variables.
    let in_script = stepd.is_some_and(|stepd| stepd.command_line().contains(".batch]"));
    number_var("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP)
        && !in_shell
        && !in_script
}

/// The launcher that `process` is, if any.
fn recognise(process: &Process) -> Option<Launcher> {
    let name = process.name.as_str();
    let is_mpirun =
        matches!(name.split('.').next(), Some("mpirun" | "mpiexec")) && !name.ends_with(".sh");
    match name {
        "slurmstepd" => Some(Launcher::Srun),
        "orted" | "orterun" | "prted" | "prterun" | "prte" => Some(Launcher::OpenMpi),
        "hydra_pmi_proxy" | "pmi_proxy" => Some(Launcher::Hydra),
        "mpispawn" => Some(Launcher::Mvapich),
        "flux-shell" => Some(Launcher::Flux),
        "palsd" => Some(Launcher::Pals),
        _ if is_mpirun => Some(Launcher::OpenMpi),
        _ if var(local::PARENT) == Some(process.id.to_string()) => Some(Launcher::Local),
        // torchrun is just some Python process, so it is known as the first without our rank.
        _ => {
            let rank = var("TORCHELASTIC_RUN_ID").and(var("LOCAL_RANK"))?;
            (!process.was_given("LOCAL_RANK", &rank)?).then_some(Launcher::Torchrun)
        }
    }
}

impl Identity {
    /// Works it out from `/proc` and the environment.
    pub fn detect() -> Identity {
        let me = Process::current();
        let mut top = me.clone();
        let mut ancestors = me
            .clone()
            .into_iter()
            .flat_map(Process::lineage)
            .skip(1)
            .inspect(|p| top = Some(p.clone()));
        let nearest = ancestors.find_map(|process| Some((recognise(&process)?, process)));
        drop(ancestors);
        let read = |wanted: &dyn Fn(Launcher) -> bool, parent| {
            CONVENTIONS
                .iter()
                .filter(|c| wanted(c.launcher))
                .find_map(|convention| convention.read(me.as_ref(), parent))
        };
        let found = match &nearest {
            Some((launcher, parent)) => read(&|other| other == *launcher, Some(parent)),
            None => {
                // With hidepid, the walk ends at a process of root's. Of the launchers that a
                // user starts, none was on the way, so their variables are stale.
                let under_root = top.is_some_and(|top| top.parent != 0);
                let daemon = read(
                    &|launcher| under_root && matches!(launcher, Launcher::Srun | Launcher::Pals),
                    None,
                );
                // gpurun's own launcher is never hidden, and its variable may outlive it.
                daemon.or_else(|| read(&|launcher| launcher != Launcher::Local, None))
            }
        };
        found.unwrap_or_else(Identity::alone)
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
        let convention = CONVENTIONS.iter().find(|known| Some(known.launcher) == self.launcher);
        let children = Process::all().filter(|process| Some(process.parent) == self.launcher_pid);
        let with_rank = |process: Process| {
            Some((process.variable(convention?.local_rank)?.parse().ok()?, process))
        };
        children.filter(|process| !process.is_helper()).filter_map(with_rank).collect()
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
