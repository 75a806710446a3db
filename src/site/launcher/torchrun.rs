//! PyTorch's torchrun.

use super::interface::{Launcher, Lineage, RankNumbers};
use crate::sys::Env;
use crate::sys::process::Process;

pub const LAUNCHER: Launcher = Launcher {
    key: "Torchrun",
    commands: &["torchrun"],
    wrap_usage: "--no-python gpurun python SCRIPT",
    is_process,
    local_rank_variable: "LOCAL_RANK",
    read_numbers,
    launch_variables: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
    serves: |_, _, _| false,
    device_is_local_rank: true,
    ..Launcher::USUAL
};

/// torchrun is just some Python process, so it is known as the first that lacks our local rank.
fn is_process(env: &Env, process: &Process) -> bool {
    let Some(local_rank) = env.text("LOCAL_RANK") else { return false };
    env.has("TORCHELASTIC_RUN_ID") && process.was_given("LOCAL_RANK", local_rank) == Some(false)
}

fn read_numbers(env: &Env, _: &Lineage) -> Option<RankNumbers> {
    Some(RankNumbers {
        rank: env.number("RANK"),
        size: env.number("WORLD_SIZE"),
        local_size: env.number("LOCAL_WORLD_SIZE")?,
    })
}
