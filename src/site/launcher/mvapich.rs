//! MVAPICH's mpirun_rsh.

use super::interface::{Launcher, Lineage, RankNumbers};
use crate::sys::Env;

pub const LAUNCHER: Launcher = Launcher {
    key: "Mvapich",
    commands: &["mpirun_rsh"],
    is_process: |_, process| process.name == "mpispawn",
    local_rank_variable: "MV2_COMM_WORLD_LOCAL_RANK",
    read_numbers,
    launch_variables: &["MPIRUN_ID"],
    abort: super::pmi::abort,
    ..Launcher::USUAL
};

fn read_numbers(env: &Env, _: &Lineage) -> Option<RankNumbers> {
    Some(RankNumbers {
        rank: env.number("MV2_COMM_WORLD_RANK"),
        size: env.number("MV2_COMM_WORLD_SIZE"),
        local_size: env.number("MV2_COMM_WORLD_LOCAL_SIZE")?,
    })
}
