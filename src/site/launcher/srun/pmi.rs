//! Choosing srun's `--mpi` plugin, through which an MPI's ranks find each other.

use std::path::Path;
use std::process::Command;

use crate::fault::Fault;
use crate::site::launcher::mpirun::Mpirun;
use crate::site::mpi::{Flavour, MpiFamily, MpiLibrary};
use crate::site::scheduler::slurm::scontrol::{self, LIMIT};
use crate::site::start::Launch;
use crate::sys::{Env, command};

/// The `--mpi` plugin that a family speaks.
pub fn plugin(family: MpiFamily) -> &'static str {
    if family == MpiFamily::OpenMpi { "pmix" } else { "pmi2" }
}

/// The MPI that a step is to serve.
fn mpi_to_serve(env: &Env, flavour: &Flavour) -> Option<&'static MpiLibrary> {
    match flavour {
        Flavour::Unknown => Mpirun::find(env, flavour)?.implementation,
        _ => flavour.mpi().map(|mpi| mpi.implementation),
    }
}

/// The plugin of srun's that an MPI speaks; `None` if it needs the site's own, as Cray's does.
pub fn choose_plugin(
    env: &Env,
    srun: &Path,
    flavour: &Flavour,
) -> Result<Option<&'static str>, Fault> {
    let Some(mpi) = mpi_to_serve(env, flavour).filter(|mpi| !mpi.uses_sites_plugin) else {
        return Ok(None);
    };
    let listing = command::run(Command::new(srun).arg("--mpi=list"), "", LIMIT)
        .map(|output| output.stdout + &output.stderr);
    let offers = |name: &str| {
        listing.as_ref().is_ok_and(|listing| listing.split_whitespace().any(|word| word == name))
    };
    match plugin(mpi.family) {
        name if offers(name) => Ok(Some(name)),
        _ if flavour.mpi().is_some_and(|mpi| mpi.has_slurm_client(env)) => {
            Ok(offers("pmi2").then_some("pmi2"))
        }
        name => Err(Fault::failed(format!(
            "srun offers no --mpi={name}, which {mpi} needs; put that MPI's mpirun on PATH"
        ))),
    }
}

/// The plugin that a plain srun would use.
fn default_plugin(env: &Env) -> Option<String> {
    let name = env
        .text("SLURM_MPI_TYPE")
        .map(str::to_owned)
        .or_else(|| scontrol::setting("MpiDefault", LIMIT))?;
    (name != "none" && name != "(null)").then_some(name)
}

/// Whether the site's plugin is known not to suit an MPI.
fn fails(env: &Env, default: &str, mpi: &'static MpiLibrary, flavour: &Flavour) -> bool {
    match mpi.family {
        // Which Open MPI a script will start is unknown, so there a vendor's plugin is trusted.
        MpiFamily::OpenMpi if flavour.mpi().is_none() => default == "pmi2",
        MpiFamily::OpenMpi => !default.starts_with("pmix"),
        MpiFamily::Mpich => {
            default.starts_with("pmix")
                && !flavour.mpi().is_some_and(|mpi| mpi.has_pmix_client(env))
        }
    }
}

/// Sets a launch up for the program's MPI. Unless the user has named a plugin, the site's stands
/// where it is not known to fail.
pub fn serve(
    env: &Env,
    srun: &Path,
    flavour: &Flavour,
    is_named: bool,
    launch: &mut Launch,
) -> Result<(), Fault> {
    launch.serves = mpi_to_serve(env, flavour);
    let Some(mpi) = launch.serves else { return Ok(()) };
    launch.variables.extend(mpi.variables_for_srun(env));
    if is_named || mpi.uses_sites_plugin {
        return Ok(());
    }
    let Some(default) = default_plugin(env).filter(|default| !fails(env, default, mpi, flavour))
    else {
        let chosen = choose_plugin(env, srun, flavour)?;
        launch.launcher.extend(chosen.map(|name| format!("--mpi={name}").into()));
        return Ok(());
    };
    let usual = plugin(mpi.family);
    if !default.starts_with(usual)
        && matches!(flavour, Flavour::Known(own) if !own.has_slurm_client(env))
    {
        launch.warnings.push(format!(
            "srun's --mpi is {default} here, and this {mpi} shows no client for that; \
             if its ranks do not form one job, add --launcher-arg=--mpi={usual}"
        ));
    }
    Ok(())
}
