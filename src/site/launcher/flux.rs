//! `flux run`.

use super::interface::{Launcher, Lineage, RankNumbers};
use crate::sys::Env;

pub const LAUNCHER: Launcher = Launcher {
    key: "Flux",
    is_process: |_, process| process.name == "flux-shell",
    local_rank_variable: "FLUX_TASK_LOCAL_ID",
    read_numbers,
    launch_variables: &["FLUX_JOB_ID"],
    ..Launcher::USUAL
};

/// Flux exports no local size, so its default layout is assumed: blocks, the larger ones first.
fn read_numbers(env: &Env, _: &Lineage) -> Option<RankNumbers> {
    let (rank, size) = (env.number("FLUX_TASK_RANK")?, env.number("FLUX_JOB_SIZE")?);
    let nodes = env.number("FLUX_JOB_NNODES").unwrap_or(1).max(1);
    let first_here = rank.checked_sub(env.number("FLUX_TASK_LOCAL_ID")?)?;
    let small_block = size / nodes;
    let ranks_in_large_blocks = size % nodes * (small_block + 1);
    let local_size = if first_here < ranks_in_large_blocks { small_block + 1 } else { small_block };
    Some(RankNumbers { rank: Some(rank), size: Some(size), local_size })
}
