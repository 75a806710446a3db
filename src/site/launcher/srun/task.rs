//! A rank that srun has started.

use std::process::Command;
use std::time::Duration;

use crate::site::launcher::interface::{Abort, Launcher, Lineage, RankNumbers, Visibility};
use crate::site::mpi::{Mpi, MpiFamily};
use crate::site::scheduler::slurm;
use crate::sys::process::Process;
use crate::sys::{Env, command};

/// The name of its command.
pub const COMMAND: &str = "srun";

pub const LAUNCHER: Launcher = Launcher {
    key: "Srun",
    commands: &[COMMAND],
    is_process: |_, process| process.name == "slurmstepd",
    visibility: Visibility::Daemon,
    local_rank_variable: "SLURM_LOCALID",
    read_numbers,
    launch_variables: &slurm::STEP_VARIABLES,
    serves,
    abort,
    starts_tasks: true,
    report_signal: Some(super::messages::report),
    ..Launcher::USUAL
};

fn read_numbers(env: &Env, lineage: &Lineage) -> Option<RankNumbers> {
    if !is_task(env, lineage) {
        return None;
    }
    Some(RankNumbers {
        rank: env.number("SLURM_PROCID"),
        size: env.number("SLURM_STEP_NUM_TASKS"),
        local_size: slurm::tasks_on_this_node(env)?,
    })
}

/// A batch script and an interactive shell have a rank's variables too.
fn is_task(env: &Env, lineage: &Lineage) -> bool {
    const FIRST_SPECIAL_STEP: usize = 0xffff_fff0;
    // An srun inside such a shell inherits the variable, but not the terminal.
    let in_shell = env.has("SLURM_PTY_PORT") && lineage.rank.is_none_or(|me| me.has_terminal);
    // A job submitted from inside a step inherits that step's variables.
    let in_script = lineage.launcher.is_some_and(|stepd| stepd.command_line().contains(".batch]"));
    let in_step = env.number("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP);
    in_step && !in_shell && !in_script
}

fn serves(env: &Env, mpi: &Mpi, _: Option<&Process>) -> bool {
    let has_plugin = match mpi.family() {
        MpiFamily::OpenMpi => env.has("PMIX_RANK"),
        MpiFamily::Mpich => env.has("PMI_FD") || env.has("PMI_PORT"),
    };
    has_plugin || mpi.has_slurm_client(env)
}

/// Under `gpurun -n`, srun's parent ends the step, and keeps the failed rank's status.
fn abort(env: &Env, abort: &Abort) {
    if !abort.launched
        && let Some(step) = slurm::step_id(env)
    {
        command::stdout(Command::new("scancel").arg(step), Duration::from_secs(10));
    }
}
