//! All the launchers that gpurun can be started by.

use super::interface::Launcher;
use super::{
    deepspeed, flux, hydra, jsrun, local, mvapich, open_mpi, pals, search_paths, srun, torchrun,
};
use crate::site::scheduler::slurm;
use crate::sys::Env;
use crate::sys::command::Variable;

/// Innermost first, as launchers are usually nested.
pub static LAUNCHERS: [Launcher; 10] = [
    torchrun::LAUNCHER,
    deepspeed::LAUNCHER,
    local::LAUNCHER,
    open_mpi::LAUNCHER,
    hydra::LAUNCHER,
    mvapich::LAUNCHER,
    flux::LAUNCHER,
    jsrun::LAUNCHER,
    pals::LAUNCHER,
    srun::LAUNCHER,
];

/// Commands that start ranks or jobs, and that are no launcher of the table.
const OTHER_COMMANDS: [&str; 2] = ["sbatch", "salloc"];

/// Whether a program of this name starts ranks or jobs, so that gpurun belongs after it.
pub fn starts_ranks(name: &str) -> bool {
    let (stem, suffix) = name.split_once('.').unwrap_or((name, ""));
    let mut commands =
        LAUNCHERS.iter().flat_map(|launcher| launcher.commands).chain(&OTHER_COMMANDS);
    ["", "openmpi", "mpich", "hydra"].contains(&suffix) && commands.any(|known| *known == stem)
}

/// Whether any launcher's variables have come through, though they may make no rank of this process.
pub fn has_rank_variable(env: &Env) -> bool {
    LAUNCHERS.iter().any(|launcher| env.has(launcher.local_rank_variable))
}

/// The variables that `gpurun -n` has carried past the launcher, as changes for the rank to make.
pub fn carried_variables(env: &Env) -> Vec<Variable> {
    [search_paths::restored(env), slurm::restored(env)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slurm_plugin_leaves_every_launcher_alone() {
        let plugin = include_str!("../../../slurm/gpurun-spank.c");
        let commands = LAUNCHERS.iter().flat_map(|launcher| launcher.commands);
        for command in commands.chain(&OTHER_COMMANDS) {
            assert!(plugin.contains(&format!("\"{command}\",")), "its LAUNCHERS lacks {command}");
        }
    }
}
