//! `gpurun -n N PROGRAM`: launching is wrapping. This folder finds out which MPI the program
//! speaks, and builds the command that starts the site's own launcher with gpurun in front of it.

pub mod argv;
pub mod flavour;
mod guess;
mod program;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::fault::Fault;
use crate::options::{Count, LaunchOptions, LauncherChoice, MpiChoice};
use crate::plan::MAX_RANKS;
use crate::programs::Mentions;
use crate::site::launcher::mpirun::{self, Mpirun};
use crate::site::launcher::{local, srun};
use crate::site::mpi::Implementation;
use crate::site::scheduler::slurm::Allocation;
use crate::sys::command::{self, Variable};
use crate::sys::relay::Relay;
use crate::sys::signals::{Signals, shell_status};
use crate::sys::{self, Env};

pub use flavour::{Flavour, check_one_world};
pub use program::{exec_fault, locate};

/// How many ranks, and where.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub ranks: usize,
    pub nodes: Option<usize>,
    pub per_node: Option<usize>,
    /// Each host with its number of ranks, where these differ.
    pub hosts: Vec<(String, usize)>,
    /// Whether the user counts ranks by GPU, and so wants as many on each.
    pub is_by_gpu: bool,
}

/// How to start the ranks.
#[derive(Default)]
pub struct Launch {
    /// The launcher and its options; empty when gpurun starts the ranks itself.
    pub launcher: Vec<OsString>,
    /// Variables to set, or with `None` to remove, for the launcher.
    pub variables: Vec<Variable>,
    /// Options that the ranks' gpurun needs, because the launcher would lose them.
    pub rank_options: Vec<OsString>,
    /// The number of ranks.
    pub ranks: usize,
    /// What the user should know.
    pub warnings: Vec<String>,
    /// The MPI whose ranks it makes one world of.
    pub serves: Option<Implementation>,
    /// Its step, if the launcher is srun.
    pub step: Option<srun::Step>,
}

impl Launch {
    /// The launcher's process, for its whole command line.
    pub fn command(&self, words: &[OsString]) -> std::process::Command {
        let mut launcher = std::process::Command::new(&words[0]);
        command::set_variables(launcher.args(&words[1..]), &self.variables);
        launcher
    }

    /// Whether gpurun has work to do while the launcher runs, and so may not become it.
    pub fn needs_parent(&self) -> bool {
        self.step.is_some()
    }

    /// Runs the launcher's process as a child, and returns the job's status.
    pub fn attend(&self, launcher: &mut std::process::Command) -> io::Result<u8> {
        if let Some(step) = &self.step {
            return srun::ending::run(step, launcher);
        }
        let signals = Signals::hold();
        let mut child = signals.spawn(launcher, Signal::TERM)?;
        Ok(shell_status(Relay::start(None).attend(&mut child, &signals, |_| {})?))
    }
}

/// A program's MPI, and the commands here that make one world of its ranks; `None` if it shows no MPI.
pub fn launchers_for(env: &Env, program: &Path) -> Option<(String, Vec<String>)> {
    let flavour = Flavour::of(env, program);
    let Flavour::Known(mpi) = &flavour else { return None };
    let mpirun = Mpirun::find(env, &flavour).map(|mpirun| command::quote(mpirun.path));
    let plugin =
        env.find_program("srun").and_then(|srun| srun::choose_plugin(env, &srun, &flavour).ok()?);
    Some((
        mpi.implementation.to_string(),
        mpirun.into_iter().chain(plugin.map(|name| format!("srun --mpi={name}"))).collect(),
    ))
}

/// What is to be launched.
pub struct Target<'a> {
    /// The program's file.
    pub program: &'a Path,
    /// The program as it was named, and its arguments.
    pub command: &'a [OsString],
    /// Whether `--set` gives the ranks other search paths than ours.
    pub changes_paths: bool,
    /// `--mpi`.
    pub mpi: Option<MpiChoice>,
    /// How many GPUs `--gpu-ids` names.
    pub gpus_listed: Option<usize>,
    /// Counts this node's usable GPUs, which only `--ranks-per-gpu` outside Slurm needs.
    pub count_gpus: &'a dyn Fn() -> Result<usize, Fault>,
}

/// Chooses the launcher and its options.
pub fn prepare(env: &Env, options: &LaunchOptions, target: &Target) -> Result<Launch, Fault> {
    let allocation = Allocation::current(env);
    let layout = layout(env, options, allocation.as_ref(), target)?;
    let flavour = Flavour::as_said(target.mpi, || Flavour::of_command(env, target))?;
    let named = match &options.launcher {
        LauncherChoice::Path(path) => Some(env.find_program(path).ok_or_else(|| {
            Fault::usage(format!(
                "--launcher {}: no such executable; give auto, srun, mpirun, local or a path",
                path.display()
            ))
        })?),
        _ => None,
    };
    let no_srun = || {
        Fault::failed(
            "--launcher srun: srun is not on PATH; load Slurm's module or drop the option",
        )
    };
    let mut launch = match (&options.launcher, named) {
        (_, Some(path)) if sys::file_name(&path) == "srun" => {
            srun::command(env, path, allocation.as_ref(), &layout, &flavour, &options.launcher_arg)?
        }
        (_, Some(path)) => {
            Mpirun::named(env, path, &flavour)?.command(env, &layout, &options.launcher_arg)?
        }
        (LauncherChoice::Srun, _) => srun::command(
            env,
            env.find_program("srun").ok_or_else(no_srun)?,
            allocation.as_ref(),
            &layout,
            &flavour,
            &options.launcher_arg,
        )?,
        (LauncherChoice::Mpirun, _) => {
            Mpirun::required(env, &flavour)?.command(env, &layout, &options.launcher_arg)?
        }
        (LauncherChoice::Local, _) => local::launch(&layout, &flavour, &options.launcher_arg)?,
        _ => automatic(env, allocation.as_ref(), &layout, &flavour, &options.launcher_arg)?,
    };
    if !launch.launcher.is_empty() {
        let mut args = options.launcher_arg.iter();
        let is_users_choice = args.any(|arg| arg.to_string_lossy().starts_with("--mpi"))
            || matches!(&options.launcher, LauncherChoice::Path(path) if sys::file_name(path) != "srun");
        if layout.ranks > 1 && !is_users_choice {
            launch.warnings.extend(warn_of_guess(env, &flavour, &launch, target));
        }
        launch.launcher.extend(options.launcher_arg.iter().cloned());
        if launch.step.is_none() {
            launch.variables.extend(allocation.iter().flat_map(srun::for_mpirun));
        }
        launch.variables.extend(launch.serves.iter().flat_map(|mpi| mpi.pinning_off(env)));
    }
    Ok(Launch { ranks: layout.ranks, ..launch })
}

/// Under the wrong launcher the ranks would each run alone, and exit with 0.
fn warn_of_guess(env: &Env, flavour: &Flavour, launch: &Launch, target: &Target) -> Option<String> {
    let basis = match flavour {
        Flavour::Guessed(guess) => guess.basis.as_deref()?,
        Flavour::Unknown
            if guess::needs_no_mpi(env, &Mentions::of(env, target.program, target.command)) =>
        {
            return None;
        }
        Flavour::Unknown => "the mpirun on PATH",
        Flavour::Known(_) | Flavour::None => return None,
    };
    let guess = match launch.serves {
        Some(mpi) => format!("{mpi}, from {basis}"),
        None => format!("whichever {} starts", command::quote(&launch.launcher[0])),
    };
    Some(format!("the program's MPI is a guess ({guess}); name it with --mpi, or say --mpi none"))
}

fn automatic(
    env: &Env,
    allocation: Option<&Allocation>,
    layout: &Layout,
    flavour: &Flavour,
    extra: &[OsString],
) -> Result<Launch, Fault> {
    let srun: Option<PathBuf> = allocation.and_then(|_| env.find_program("srun"));
    let refusal =
        match srun.map(|srun| srun::command(env, srun, allocation, layout, flavour, extra)) {
            Some(Ok(launch)) => return Ok(launch),
            Some(Err(refusal)) => Some(refusal),
            None => None,
        };
    match (flavour, Mpirun::find(env, flavour)) {
        (Flavour::None, _) => local::launch(layout, flavour, extra),
        (_, Some(mpirun)) => mpirun.command(env, layout, extra),
        (Flavour::Guessed(_), None) => automatic(env, allocation, layout, &Flavour::Unknown, extra),
        (Flavour::Unknown, None) => {
            let warning = "no mpirun is on PATH, so the ranks start as separate processes; load an MPI, or say --mpi none";
            Ok(Launch {
                warnings: (layout.ranks > 1).then(|| warning.into()).into_iter().collect(),
                ..local::launch(layout, flavour, extra)?
            })
        }
        (Flavour::Known(_), None) => Err(refusal.unwrap_or_else(|| mpirun::missing(flavour))),
    }
}

fn layout(
    env: &Env,
    options: &LaunchOptions,
    allocation: Option<&Allocation>,
    target: &Target,
) -> Result<Layout, Fault> {
    let mut layout =
        Layout { nodes: options.nodes, per_node: options.ntasks_per_node, ..Layout::default() };
    let nodes = options.nodes.or(allocation.map(|allocation| allocation.nodes())).unwrap_or(1);
    if let Some(allocation) = allocation.filter(|allocation| nodes > allocation.nodes()) {
        return Err(Fault::usage(format!(
            "-N {nodes}: the Slurm job has only {}; lower it",
            allocation.nodes()
        )));
    }
    layout.ranks = match (options.ntasks, options.ntasks_per_node, options.ranks_per_gpu) {
        (Some(Count::Exactly(ranks)), ..) => ranks,
        (_, Some(per_node), _) => per_node * nodes,
        (_, _, Some(per_gpu)) => {
            let mut hosts = match allocation {
                Some(allocation) => {
                    allocation.require_one_component("--ranks-per-gpu")?;
                    allocation.gpus_by_host()?
                }
                None => vec![(sys::host_name(), (target.count_gpus)()?); nodes],
            };
            layout.is_by_gpu = true;
            // Where all nodes are alike, any of them will do.
            let is_even = hosts.iter().all(|(_, gpus)| *gpus == hosts[0].1);
            hosts.truncate(nodes);
            hosts.iter_mut().for_each(|(_, gpus)| {
                *gpus = per_gpu * target.gpus_listed.unwrap_or(usize::MAX).min(*gpus)
            });
            let ranks = hosts.iter().map(|(_, ranks)| ranks).sum();
            if is_even {
                (layout.nodes, layout.per_node) = (Some(hosts.len()), Some(hosts[0].1));
            } else {
                layout.hosts = hosts;
            }
            ranks
        }
        (None, ..) => nodes,
        (Some(Count::Auto), ..) => {
            let allocation = allocation.ok_or_else(|| {
                Fault::usage("-n auto takes its count from a Slurm job, and there is none; give a number or --ranks-per-gpu")
            })?;
            allocation.require_one_component("-n auto")?;
            allocation.tasks()
        }
    };
    let spread =
        allocation.is_some() || options.nodes.is_some() || has_hosts(env, &options.launcher_arg);
    let most = layout.per_node.unwrap_or(MAX_RANKS).saturating_mul(
        if spread && options.nodes.is_none() && allocation.is_none() { usize::MAX } else { nodes },
    );
    match layout.ranks {
        ranks if ranks > most => Err(Fault::usage(format!(
            "{ranks} ranks are more than {nodes} x {} a node; lower -n",
            most / nodes
        ))),
        ranks if ranks < options.nodes.unwrap_or(1) => {
            Err(Fault::usage(format!("{ranks} ranks cannot use {nodes} nodes; lower -N")))
        }
        _ => Ok(layout),
    }
}

/// Whether mpirun may learn of other hosts, from a scheduler or from the user's options.
pub fn has_hosts(env: &Env, extra: &[OsString]) -> bool {
    let schedulers = [
        "SLURM_JOB_ID",
        "PBS_NODEFILE",
        "LSB_HOSTS",
        "LSB_MCPU_HOSTS",
        "PE_HOSTFILE",
        "HYDRA_HOST_FILE",
    ];
    !extra.is_empty() || schedulers.iter().any(|name| env.has(name))
}

pub fn words<const N: usize>(words: [&dyn ToString; N]) -> [OsString; N] {
    words.map(|word| word.to_string().into())
}
