//! Whether a launcher can make one MPI world of a program's ranks.

use std::path::Path;

use super::choose::find_mpirun;
use crate::fault::Fault;
use crate::options::MpiChoice;
use crate::site::Identity;
use crate::site::launcher::{open_mpi, srun};
use crate::site::mpi::Flavour;
use crate::sys::Env;
use crate::sys::command::quote;
use crate::sys::process::Process;

/// Refuses ranks that would certainly each start a world of their own, or fail in `MPI_Init`.
pub fn check_one_world(
    env: &Env,
    identity: &Identity,
    program: &Path,
    said: Option<MpiChoice>,
) -> Result<(), Fault> {
    let Some(launcher) = identity.launcher else { return Ok(()) };
    let flavour = Flavour::as_said(said, || Flavour::of(env, program))?;
    let Flavour::Known(mpi) = &flavour else { return Ok(()) };
    let process = identity.launcher_pid.and_then(Process::read);
    if (launcher.serves)(env, mpi, process.as_ref()) {
        return Ok(());
    }
    let size = identity.size;
    let right = match (launcher, find_mpirun(env, &flavour)) {
        _ if *launcher == srun::LAUNCHER => format!("srun --mpi={}", srun::plugin(mpi.family())),
        (_, Some(mpirun)) => quote(&mpirun.path),
        (_, None) => format!("the mpirun of {}", mpi.implementation),
    };
    let version = if open_mpi::is_too_new_for(mpi, process.as_ref()) { " 4 or older" } else { "" };
    Err(Fault::failed(format!(
        "{} uses {}{version}, which this launcher does not speak, so its {size} ranks would not form one job; \
         use {right} or gpurun -n {size} (--mpi none runs them separately)",
        quote(program),
        mpi.implementation
    )))
}

/// A program's MPI, and the commands here that make one world of its ranks; `None` if it shows no MPI.
pub fn launchers_for(env: &Env, program: &Path) -> Option<(String, Vec<String>)> {
    let flavour = Flavour::of(env, program);
    let Flavour::Known(mpi) = &flavour else { return None };
    let mpirun = find_mpirun(env, &flavour).map(|mpirun| quote(mpirun.path));
    let plugin = env
        .find_program(srun::COMMAND)
        .and_then(|srun| srun::choose_plugin(env, &srun, &flavour).ok()?);
    Some((
        mpi.implementation.to_string(),
        mpirun.into_iter().chain(plugin.map(|name| format!("srun --mpi={name}"))).collect(),
    ))
}
