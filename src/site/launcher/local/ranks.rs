//! What the local launcher tells its ranks.

use crate::site::launcher::interface::{Launcher, Lineage, RankNumbers, Visibility};
use crate::sys::Env;

pub const LAUNCHER: Launcher = Launcher {
    key: "Local",
    is_process: |env, process| {
        env.text(PARENT).is_some_and(|parent| parent == process.id.to_string())
    },
    visibility: Visibility::Always,
    local_rank_variable: RANK,
    read_numbers,
    launch_variables: &[PARENT],
    serves: |_, _, _| false,
    ..Launcher::USUAL
};

/// The variable that holds a process's rank.
pub const RANK: &str = "GPURUN_LAUNCH_RANK";
/// The variable that holds the number of ranks.
pub const SIZE: &str = "GPURUN_LAUNCH_SIZE";
/// The variable that names the launching process.
pub const PARENT: &str = "GPURUN_LAUNCH_PARENT";

fn read_numbers(env: &Env, _: &Lineage) -> Option<RankNumbers> {
    Some(RankNumbers {
        rank: env.number(RANK),
        size: env.number(SIZE),
        local_size: env.number(SIZE)?,
    })
}
