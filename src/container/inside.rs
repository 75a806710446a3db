//! A rank in a container that has cleared its environment, and with it what the launcher had said.

use std::io::IsTerminal;

use super::apptainer::PLACED_OUTSIDE;
use crate::options::variables::TASK_NUMBER;
use crate::site::Identity;
use crate::site::launcher::{LAUNCHERS, has_rank_variable};
use crate::sys::Env;
use crate::sys::process::Process;

/// The processes that stay as the parent of a container's program: bubblewrap's and Apptainer's.
const RUNTIMES: [&str; 3] = ["bwrap", "starter", "starter-suid"];
/// The first process in a PID namespace of Apptainer's or Singularity's.
const INITS: [&str; 2] = ["appinit", "sinit"];

fn is_runtime(process: &Process) -> bool {
    RUNTIMES.iter().chain(&INITS).any(|name| *name == process.name)
}

/// The ancestors from the edge of our container outwards. A program that has cleared its own
/// environment means to start a job of its own, so without a container there are none.
fn ancestors_outside() -> Vec<Process> {
    let Some(me) = Process::current() else { return Vec::new() };
    let own_mounts = me.mount_namespace();
    let is_inside = |process: &Process| {
        !is_runtime(process)
            && process.mount_namespace().is_none_or(|mounts| Some(mounts) == own_mounts)
    };
    me.lineage().skip(1).skip_while(is_inside).collect()
}

fn may_have_lost_launcher(env: &Env, identity: &Identity) -> bool {
    let is_alone = identity.launcher.is_none() && identity.size == 1;
    is_alone && !has_rank_variable(env) && !env.has(PLACED_OUTSIDE) && !env.has(TASK_NUMBER)
}

fn is_launcher(env: &Env, process: &Process) -> bool {
    LAUNCHERS.iter().any(|launcher| (launcher.is_process)(env, process))
}

/// `detected`, unless that is a lone process only because its container has cleared the variables.
pub fn true_identity(env: &Env, detected: &Identity) -> Identity {
    let outside = if may_have_lost_launcher(env, detected) { identity_outside(env) } else { None };
    outside.unwrap_or_else(|| detected.clone())
}

/// The rank that this process is by the variables of its container's runtime.
#[cold]
fn identity_outside(env: &Env) -> Option<Identity> {
    let below_launcher =
        ancestors_outside().into_iter().take_while(|process| !is_launcher(env, process));
    let outer =
        below_launcher.filter_map(|process| process.environment()).find(has_rank_variable)?;
    Some(Identity::detect(&outer)).filter(|identity| identity.launcher.is_some())
}

/// For a process that seems to be alone: the rank as which a gpurun outside has placed its container.
pub fn placed_identity(env: &Env, identity: &Identity) -> Option<Identity> {
    if identity.size > 1 || !env.has(PLACED_OUTSIDE) {
        return None;
    }
    Some(Identity {
        rank: env.number("GPURUN_RANK")?,
        local_rank: env.number("GPURUN_LOCAL_RANK")?,
        local_size: env.number("GPURUN_LOCAL_SIZE")?,
        ..identity.clone()
    })
}

/// A warning if a process that is alone, as far as can be told, may be one of several ranks.
pub fn about_lost_launcher(env: &Env, identity: &Identity) -> Option<String> {
    if !may_have_lost_launcher(env, identity) {
        return None;
    }
    let fix = "ranks may share a GPU and cores; put gpurun before the container command";
    let ancestors = ancestors_outside();
    if let Some(launcher) = ancestors.iter().find(|process| is_launcher(env, process)) {
        // A batch script and an interactive shell are no ranks.
        let command = launcher.command_line();
        let runs_script =
            [".batch]", ".interactive]", ".extern]"].iter().any(|step| command.contains(step));
        return (!runs_script).then(|| {
            format!("the container has lost the variables of {}, so {fix}", launcher.name)
        });
    }
    // Apptainer passes USER on unless it clears the environment, and no launcher gives a rank a terminal to read.
    let hides_launcher = ancestors.last().is_some_and(|first| INITS.contains(&first.name.as_str()));
    let may_be_rank = hides_launcher && !env.has("USER") && !std::io::stdin().is_terminal();
    may_be_rank.then(|| {
        format!("this container hides any launcher and its variables. If there is one, {fix}")
    })
}
