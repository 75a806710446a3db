//! Choosing the launcher, and having it make its command.

use std::path::Path;

use super::common_mpi::CommonMpi;
use super::guess::needs_no_mpi;
use super::layout;
use super::target::Target;
use crate::fault::Fault;
use crate::options::{LaunchOptions, LauncherChoice};
use crate::programs::Mentions;
use crate::site::launcher::mpirun::{self, Mpirun};
use crate::site::launcher::{hydra, local, srun};
use crate::site::mpi::Flavour;
use crate::site::scheduler::{self, Allocation};
use crate::site::start::{Launch, LaunchRequest};
use crate::sys::command::quote;
use crate::sys::{Env, file_name};

/// Works out how to start the ranks of a job's components. Nothing is started yet.
pub fn prepare(env: &Env, targets: &[Target]) -> Result<Launch, Fault> {
    let options = targets[0].options;
    let allocation = scheduler::allocation(env);
    let allocation = allocation.as_deref();
    let extra = &options.launcher_arg;
    let has_other_hosts = !extra.is_empty() || has_host_list(env);
    let layout = layout::of_job(targets, allocation, has_other_hosts)?;
    let CommonMpi { flavour, target, warnings } = CommonMpi::of(env, targets)?;
    let request = LaunchRequest { env, layout: &layout, flavour: &flavour, extra, has_other_hosts };

    let mut launch = choose(&options.launcher, allocation, &request)?;
    launch.ranks = layout.ranks;
    launch.warnings.extend(warnings);
    launch.component_ranks = layout.component_ranks();
    if launch.launcher.is_empty() {
        return Ok(launch);
    }
    if layout.ranks > 1 && !has_user_chosen_mpi(options) {
        launch.warnings.extend(warn_of_guess(env, &flavour, &launch, target));
    }
    launch.launcher.extend(extra.iter().cloned());
    if let Some(mpi) = launch.serves {
        launch.variables.extend(mpi.variables_without_pinning(env));
    }
    Ok(launch)
}

fn choose(
    choice: &LauncherChoice,
    allocation: Option<&dyn Allocation>,
    request: &LaunchRequest,
) -> Result<Launch, Fault> {
    let (env, flavour) = (request.env, request.flavour);
    match choice {
        LauncherChoice::Auto => automatic(allocation, request),
        LauncherChoice::Local => local::launch(request),
        LauncherChoice::Mpirun => {
            let mpirun = find_mpirun(env, flavour).ok_or_else(|| no_mpirun(flavour))?;
            with_mpirun(&mpirun, allocation, request)
        }
        LauncherChoice::Srun => {
            let missing =
                "--launcher srun: srun is not on PATH; load Slurm's module or drop the option";
            let path = env.find_program(srun::COMMAND).ok_or_else(|| Fault::failed(missing))?;
            with_file(&path, allocation, request)
        }
        LauncherChoice::Path(name) => {
            let path = env.find_program(name).ok_or_else(|| {
                Fault::usage(format!(
                    "--launcher {}: no such executable; give auto, srun, mpirun, local or a path",
                    name.display()
                ))
            })?;
            with_file(&path, allocation, request)
        }
    }
}

/// The scheduler's own launcher if it can serve the program, then the MPI's, then plain processes.
fn automatic(
    allocation: Option<&dyn Allocation>,
    request: &LaunchRequest,
) -> Result<Launch, Fault> {
    let mut refusal = None;
    if let Some(job) = allocation
        && let Some(path) = request.env.find_program(job.launcher_name())
    {
        match job.launch(&path, request) {
            Ok(launch) => return Ok(launch),
            Err(fault) => refusal = Some(fault),
        }
    }
    match (request.flavour, find_mpirun(request.env, request.flavour)) {
        (Flavour::None, _) => local::launch(request),
        (_, Some(mpirun)) => with_mpirun(&mpirun, allocation, request),
        (Flavour::Guessed(_), None) => {
            automatic(allocation, &LaunchRequest { flavour: &Flavour::Unknown, ..*request })
        }
        (Flavour::Unknown, None) => {
            let mut launch = local::launch(request)?;
            if request.layout.ranks > 1 {
                let warning = "no mpirun is on PATH, so the ranks start as separate processes; load an MPI, or say --mpi none";
                launch.warnings.push(warning.into());
            }
            Ok(launch)
        }
        (Flavour::Known(_), None) => Err(refusal.unwrap_or_else(|| no_mpirun(request.flavour))),
    }
}

/// For a launcher that the user has named.
fn with_file(
    path: &Path,
    allocation: Option<&dyn Allocation>,
    request: &LaunchRequest,
) -> Result<Launch, Fault> {
    let name = file_name(path);
    match allocation {
        Some(job) if name == job.launcher_name() => job.launch(path, request),
        _ if name == srun::COMMAND => srun::launch(path, None, request),
        _ => with_mpirun(
            &Mpirun::named(request.env, path.into(), request.flavour)?,
            allocation,
            request,
        ),
    }
}

fn with_mpirun(
    mpirun: &Mpirun,
    allocation: Option<&dyn Allocation>,
    request: &LaunchRequest,
) -> Result<Launch, Fault> {
    // The scheduler knows best where a coupled job's components go, unless the user has a say.
    let mut layout = request.layout.clone();
    let is_open = layout.is_coupled() && !mpirun::has_users_mapping(request.extra);
    if let Some(job) = allocation.filter(|job| is_open && job.node_count() > 1)
        && let Some(hosts) = job.component_hosts(&layout)
    {
        layout
            .components
            .iter_mut()
            .zip(hosts)
            .for_each(|(component, hosts)| component.layout.hosts = hosts);
        layout.nodes = None;
    }
    let mut launch = mpirun.launch(&LaunchRequest { layout: &layout, ..*request })?;
    if let Some(job) = allocation {
        launch.variables.extend(job.variables_for_mpirun());
    }
    Ok(launch)
}

/// The mpirun that gpurun would use for a program.
pub fn find_mpirun(env: &Env, flavour: &Flavour) -> Option<Mpirun> {
    Some(Mpirun::find(env, flavour)?.without_script(env, has_host_list(env)))
}

/// Whether the environment tells an mpirun of other hosts.
fn has_host_list(env: &Env) -> bool {
    scheduler::lists_hosts(env) || env.has(hydra::HOST_FILE)
}

fn no_mpirun(flavour: &Flavour) -> Fault {
    let wanted = match flavour.mpi() {
        Some(mpi) => format!("the mpirun of {}", mpi.implementation),
        None => "mpirun".into(),
    };
    Fault::failed(format!(
        "{wanted} is not on PATH; load the module that the program was built with, or give --launcher PATH"
    ))
}

/// Whether the user has named an mpirun, or srun's plugin.
fn has_user_chosen_mpi(options: &LaunchOptions) -> bool {
    let names_plugin =
        options.launcher_arg.iter().any(|arg| arg.to_string_lossy().starts_with("--mpi"));
    names_plugin
        || matches!(&options.launcher, LauncherChoice::Path(path) if file_name(path) != srun::COMMAND)
}

/// Under the wrong launcher the ranks would each run alone, and exit with 0.
fn warn_of_guess(env: &Env, flavour: &Flavour, launch: &Launch, target: &Target) -> Option<String> {
    let basis = match flavour {
        Flavour::Guessed(guess) => guess.basis.as_deref()?,
        Flavour::Unknown
            if needs_no_mpi(env, &Mentions::of(env, target.program, target.command)) =>
        {
            return None;
        }
        Flavour::Unknown => "the mpirun on PATH",
        Flavour::Known(_) | Flavour::None => return None,
    };
    let guess = match launch.serves {
        Some(mpi) => format!("{mpi}, from {basis}"),
        None => format!("whichever {} starts", quote(&launch.launcher[0])),
    };
    Some(format!("the program's MPI is a guess ({guess}); name it with --mpi, or say --mpi none"))
}
