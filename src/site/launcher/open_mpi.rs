//! Open MPI's mpirun.

use super::interface::{Launcher, Lineage, RankNumbers};
use crate::site::mpi::{Family, Mpi};
use crate::sys::Env;
use crate::sys::process::Process;

pub const LAUNCHER: Launcher = Launcher {
    key: "OpenMpi",
    commands: &["mpirun", "mpiexec", "orterun", "prterun"],
    is_process,
    local_rank_variable: "OMPI_COMM_WORLD_LOCAL_RANK",
    read_numbers,
    launch_variables: &["PMIX_NAMESPACE"],
    serves,
    ..Launcher::USUAL
};

fn is_process(_: &Env, process: &Process) -> bool {
    let name = process.name.as_str();
    let is_mpirun =
        matches!(name.split('.').next(), Some("mpirun" | "mpiexec")) && !name.ends_with(".sh");
    is_mpirun || matches!(name, "orted" | "orterun" | "prted" | "prterun" | "prte")
}

fn read_numbers(env: &Env, _: &Lineage) -> Option<RankNumbers> {
    Some(RankNumbers {
        rank: env.number("OMPI_COMM_WORLD_RANK"),
        size: env.number("OMPI_COMM_WORLD_SIZE"),
        local_size: env.number("OMPI_COMM_WORLD_LOCAL_SIZE")?,
    })
}

fn serves(env: &Env, mpi: &Mpi, process: Option<&Process>) -> bool {
    match mpi.family() {
        Family::OpenMpi => !is_too_new_for(mpi, process),
        Family::Mpich => mpi.has_foreign_client(env),
    }
}

/// Whether the launcher is that of Open MPI 5, and the library from before it.
pub fn is_too_new_for(mpi: &Mpi, process: Option<&Process>) -> bool {
    mpi.uses_orte && process.is_some_and(|process| process.name.starts_with("prte"))
}
