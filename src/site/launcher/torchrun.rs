//! PyTorch's torchrun.

use super::interface::{Launcher, Lineage, RankNumbers};
use crate::sys::Env;
use crate::sys::process::Process;

/// The variable that names a run.
pub const RUN_ID: &str = "TORCHELASTIC_RUN_ID";
/// How its value starts under `--torch`, where the variables are gpurun's and there is no torchrun.
pub const OWN_RUN: &str = "gpurun-torch-";

/// It has no `commands`, since gpurun may also go in front of it.
pub const LAUNCHER: Launcher = Launcher {
    key: "Torchrun",
    is_process,
    local_rank_variable: "LOCAL_RANK",
    read_numbers,
    launch_variables: &[RUN_ID, "MASTER_PORT"],
    serves: |_, _, _| false,
    device_is_local_rank: true,
    ..Launcher::USUAL
};

/// torchrun is just some Python process, so it is known as the first that lacks our local rank.
fn is_process(env: &Env, process: &Process) -> bool {
    let Some(local_rank) = env.text("LOCAL_RANK") else { return false };
    env.has(RUN_ID)
        && !is_own_run(env)
        && process.was_given("LOCAL_RANK", local_rank) == Some(false)
}

fn is_own_run(env: &Env) -> bool {
    env.text(RUN_ID).is_some_and(|id| id.starts_with(OWN_RUN))
}

fn read_numbers(env: &Env, _: &Lineage) -> Option<RankNumbers> {
    if is_own_run(env) {
        return None;
    }
    Some(RankNumbers {
        rank: env.number("RANK"),
        size: env.number("WORLD_SIZE"),
        local_size: env.number("LOCAL_WORLD_SIZE")?,
    })
}
