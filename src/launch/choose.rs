//! Choosing the launcher, and having it make its command.

use std::path::Path;

use super::common_mpi::CommonMpi;
use super::exports;
use super::gpu_count::GpuCounter;
use super::guess::needs_no_mpi;
use super::layout;
use super::nodes::{JobNodes, has_host_list};
use super::target::Target;
use super::torch;
use crate::fault::Fault;
use crate::options::{LaunchOptions, LauncherChoice};
use crate::programs::{Mentions, Workers, is_python};
use crate::site::hosts::{HostSource, spread};
use crate::site::launcher::mpirun::Mpirun;
use crate::site::launcher::{local, mpirun_args, srun};
use crate::site::mpi::Flavour;
use crate::site::scheduler;
use crate::site::start::{Launch, LaunchRequest, Layout};
use crate::sys::command::quote;
use crate::sys::{Env, file_name};

const NO_MPIRUN: &str = "no mpirun is on PATH, so the ranks start as separate processes; load an MPI, or say --mpi none";

/// Works out how to start the ranks of a job's components. None of them is started yet.
pub fn prepare(env: &Env, targets: &[Target]) -> Result<Launch, Fault> {
    let options = targets[0].options;
    let CommonMpi { flavour, target, warnings } = CommonMpi::of(env, targets)?;
    let job = &JobNodes::find(env, options, &flavour)?;
    let start = |layout: &Layout| {
        let (extra, has_other_hosts) = (&options.launcher_arg, job.has_other_hosts);
        let request = LaunchRequest { env, layout, flavour: &flavour, extra, has_other_hosts };
        let mut launch = choose(&options.launcher, job, &request)?;
        if targets[0].torch {
            torch::adapt(&mut launch, job, layout)?;
        }
        if !launch.launcher.is_empty() {
            launch.launcher.extend(extra.iter().cloned());
            launch
                .variables
                .extend(launch.serves.iter().flat_map(|mpi| mpi.variables_without_pinning(env)));
        }
        Ok(launch)
    };
    let mut counter = GpuCounter { job, start: &start, warnings: Vec::new() };
    let layout = layout::of_job(targets, job, &mut |target, nodes| counter.count(target, nodes))?;

    let mut launch = start(&layout)?;
    launch.ranks = layout.ranks;
    launch.component_ranks = layout.component_ranks();
    launch.warnings.extend([warnings, job.warnings.clone(), counter.warnings].concat());
    if !launch.launcher.is_empty() && layout.ranks > 1 && !has_user_chosen_mpi(options) {
        launch.warnings.extend(warn_of_guess(env, &flavour, &launch, target));
    }
    if let Some(warning) = launch.warnings.iter_mut().find(|warning| *warning == NO_MPIRUN) {
        warning.push_str(torch_hint(env, target));
    }
    Ok(launch)
}

fn choose(
    choice: &LauncherChoice,
    job: &JobNodes,
    request: &LaunchRequest,
) -> Result<Launch, Fault> {
    let (env, flavour) = (request.env, request.flavour);
    match choice {
        LauncherChoice::Auto => automatic(job, request),
        LauncherChoice::Local => plain_processes(job, request, "drop --launcher local"),
        LauncherChoice::Mpirun => {
            let mpirun = find_mpirun(env, flavour).ok_or_else(|| no_mpirun(flavour))?;
            with_mpirun(&mpirun, job, request)
        }
        LauncherChoice::Srun => {
            let missing =
                "--launcher srun: srun is not on PATH; load Slurm's module or drop the option";
            let path = env.find_program(srun::COMMAND).ok_or_else(|| Fault::failed(missing))?;
            with_file(&path, job, request)
        }
        LauncherChoice::Path(name) => {
            let path = env.find_program(name).ok_or_else(|| {
                Fault::usage(format!(
                    "--launcher {}: no such executable; give auto, srun, mpirun, local or a path",
                    name.display()
                ))
            })?;
            with_file(&path, job, request)
        }
    }
}

/// The scheduler's own launcher if it can serve the program, then the MPI's, then plain processes.
/// A program without MPI borrows an mpirun to reach other hosts.
fn automatic(job: &JobNodes, request: &LaunchRequest) -> Result<Launch, Fault> {
    let mut refusal = None;
    if let Some(allocation) = &job.allocation
        && let Some(path) = request.env.find_program(allocation.launcher_name())
    {
        match allocation.launch(&path, request) {
            Ok(launch) => return Ok(launch),
            Err(fault) => refusal = Some(fault),
        }
    }
    if matches!(request.flavour, Flavour::None) && job.other_host(request.layout)?.is_none() {
        return local::launch(request);
    }
    match (request.flavour, find_mpirun(request.env, request.flavour)) {
        (_, Some(mpirun)) => with_mpirun(&mpirun, job, request),
        (Flavour::Guessed(_), None) => {
            automatic(job, &LaunchRequest { flavour: &Flavour::Unknown, ..*request })
        }
        (Flavour::Unknown | Flavour::None, None) => {
            let fix = "load any MPI, since gpurun reaches other hosts with its mpirun";
            let mut launch = plain_processes(job, request, fix)?;
            if request.layout.ranks > 1 {
                launch.warnings.push(NO_MPIRUN.into());
            }
            Ok(launch)
        }
        (Flavour::Known(_), None) => Err(refusal.unwrap_or_else(|| no_mpirun(request.flavour))),
    }
}

/// `fix` is for ranks that belong on another host.
fn plain_processes(job: &JobNodes, request: &LaunchRequest, fix: &str) -> Result<Launch, Fault> {
    match job.other_host(request.layout)? {
        Some(host) => Err(Fault::usage(format!(
            "{} has the host {host}, and plain processes stay on this one; {fix}",
            job.origin()
        ))),
        None => local::launch(request),
    }
}

/// For a launcher that the user has named.
fn with_file(path: &Path, job: &JobNodes, request: &LaunchRequest) -> Result<Launch, Fault> {
    let name = file_name(path);
    match (&job.allocation, &job.list) {
        (Some(allocation), _) if name == allocation.launcher_name() => {
            allocation.launch(path, request)
        }
        (_, Some(list)) if name == srun::COMMAND && list.source == HostSource::User => {
            Err(Fault::usage(format!(
                "{} is not for srun; give --launcher-arg=--nodelist=LIST instead",
                list.origin
            )))
        }
        _ if name == srun::COMMAND => srun::launch(path, None, request),
        _ => with_mpirun(&Mpirun::named(request.env, path.into(), request.flavour)?, job, request),
    }
}

fn with_mpirun(mpirun: &Mpirun, job: &JobNodes, request: &LaunchRequest) -> Result<Launch, Fault> {
    srun::require_no_task(request.env)?;
    let layout = layout_for_mpirun(mpirun, job, request)?;
    let mut launch = mpirun.launch(&LaunchRequest { layout: &layout, ..*request })?;
    launch.runs_elsewhere = job.other_host(request.layout)?.is_some();
    // In a scheduler's job, each node has variables of its own.
    let is_users_list = job.list.as_ref().is_some_and(|list| list.source == HostSource::User);
    if launch.runs_elsewhere && is_users_list && !scheduler::lists_hosts(request.env) {
        mpirun.pass_on(&mut launch, &exports::names(request.env, request.flavour));
    }
    if let Some(allocation) = &job.allocation {
        launch.variables.extend(allocation.variables_for_mpirun());
    }
    Ok(launch)
}

/// The request's layout, with the hosts that the mpirun is to be given.
fn layout_for_mpirun(
    mpirun: &Mpirun,
    job: &JobNodes,
    request: &LaunchRequest,
) -> Result<Layout, Fault> {
    let mut layout = request.layout.clone();
    let is_open =
        !mpirun_args::has_mapping(request.extra) && !mpirun_args::has_hosts(request.extra);
    match (&job.list, &job.allocation) {
        (Some(list), _) if list.source == HostSource::User => return spread(list, &layout),
        // Not every mpirun is built to read the scheduler's list, and none spreads ranks over GPUs.
        (Some(list), _)
            if list.source == HostSource::Scheduler && is_open && !list.is_only_here() =>
        {
            let on_hosts = spread(list, &layout)?;
            if mpirun.check_hosts(&on_hosts).is_ok() {
                return Ok(on_hosts);
            }
        }
        (Some(list), _) if list.source == HostSource::Mpirun && !layout.hosts.is_empty() => {
            return Err(Fault::usage(format!(
                "--ranks-per-gpu: the hosts of {} differ in their number of GPUs; name them with --host or --hostfile instead",
                list.origin
            )));
        }
        // The scheduler knows best where a coupled job's components go.
        (None, Some(allocation))
            if is_open && layout.is_coupled() && allocation.node_count() > 1 =>
        {
            if let Some(hosts) = allocation.component_hosts(&layout) {
                for (component, hosts) in layout.components.iter_mut().zip(hosts) {
                    component.layout.hosts = hosts;
                }
                layout.nodes = None;
            }
        }
        _ => {}
    }
    Ok(layout)
}

/// The mpirun that gpurun would use for a program.
pub fn find_mpirun(env: &Env, flavour: &Flavour) -> Option<Mpirun> {
    Some(Mpirun::find(env, flavour)?.without_script(env, has_host_list(env)))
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
    let hint = torch_hint(env, target);
    Some(format!(
        "the program's MPI is a guess ({guess}); name it with --mpi, or say --mpi none{hint}"
    ))
}

/// The end of a warning about a Python program, whose ranks may otherwise each train a model of their own.
fn torch_hint(env: &Env, target: &Target) -> &'static str {
    let command = Mentions::of(env, target.program, target.command);
    let runs_python = command.words().any(|word| is_python(word.as_ref()) || word.ends_with(".py"));
    if runs_python && Workers::of(target.command, &command).is_none() {
        "; for PyTorch or Lightning, say --torch, or each rank trains alone"
    } else {
        ""
    }
}
