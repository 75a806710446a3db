//! `gpurun -n N PROGRAM`: start a launcher with gpurun in front of the program.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::invocation::{LAUNCHED, Run};
use super::{check, dry_run, output};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::Purpose;
use crate::launch::{self, RemoteCount, Target, argv, gpu_count, segments};
use crate::leader::Preview;
use crate::options::{MpiChoice, Settings};
use crate::site::Identity;
use crate::site::launcher::srun;
use crate::site::start::Launch;
use crate::sys::command::{quote, quote_all};
use crate::sys::{Env, reason};

/// `runs` are the job's components. The options of the whole job are the same in each.
#[cold]
pub fn run(env: &Env, runs: &[Run]) -> Result<u8, Fault> {
    let run = &runs[0];
    let (settings, common) = (&run.options.settings, &run.options.common);
    let programs: Vec<PathBuf> =
        runs.iter().map(|run| program(env, run)).collect::<Result<_, _>>()?;
    if let Some(path) = &settings.topology {
        if path.as_os_str() == "-" || (path.exists() && !path.is_file() && !path.is_dir()) {
            return Err(Fault::usage(format!(
                "--topology {}: the ranks cannot read a pipe again; save it to a file",
                quote(path)
            )));
        }
        NodeView::saved(path, settings)?;
    }
    let targets = runs.iter().zip(&programs).map(|(run, program)| target(env, run, program));
    let targets: Vec<Target> = targets.collect();
    let launch = launch::prepare(env, &targets)?;
    if !common.quiet {
        runs.iter().for_each(|run| output::warn(run.warning.as_slice()));
        output::warn(&launch.warnings);
    }
    let words = command_line(runs, &launch, if run.checks_only { &["check"] } else { &[] }, &[])?;
    if run.options.dry_run {
        return dry_run::of_launch(env, runs, &launch, &words).map(|()| 0);
    }
    if common.verbose && !common.json && !launch.launcher.is_empty() {
        output::say(None, &format!("launching with {}", quote_all(&launch.launcher)));
    }
    if run.checks_only {
        return check::job(run, &launch, &words);
    }
    // gpurun has no network protocol, so a launch of its own is what keeps the program from
    // starting on one node while a GPU of another is failing. The ranks test again when they start.
    if settings.check
        && check::job(run, &launch, &command_line(runs, &launch, &["check"], &["--quiet"])?)? != 0
    {
        return Ok(crate::fault::FaultKind::Failed as u8);
    }
    launch::run(&launch, &words)
}

fn target<'a>(env: &'a Env, run: &'a Run, program: &'a Path) -> Target<'a> {
    let settings = &run.options.settings;
    let purpose = if run.options.dry_run { Purpose::Look } else { Purpose::Launch };
    let remote_count = if settings.topology.is_some() {
        RemoteCount::Alike
    } else if run.options.dry_run {
        RemoteCount::Assume
    } else {
        RemoteCount::Ask(Box::new(|| count_command(settings)))
    };
    Target {
        program,
        command: &run.command,
        options: &run.options.launch,
        changes_paths: run.options.set.iter().any(|set| set.name.ends_with("PATH")),
        mpi: settings.mpi.or((run.command.is_empty() || settings.torch).then_some(MpiChoice::None)),
        torch: settings.torch,
        wants_gpus: settings.wants_gpus(),
        gpus_listed: settings.gpu_ids().map(|list| list.count()),
        count_gpus: Box::new(move || {
            Preview::of_launch(env, settings, purpose)?.usable_gpus(settings)
        }),
        remote_count,
    }
}

/// The command that runs [`count_gpus_here`] on another host.
fn count_command(settings: &Settings) -> Result<Vec<OsString>, Fault> {
    let mut words = vec![serde_json::to_string(settings).map_err(Fault::failed)?.into()];
    // Paths are no part of the settings' JSON.
    words.extend(settings.driver.shim_from.clone().map(OsString::from));
    let role = format!("--internal={}", gpu_count::ROLE);
    Ok([vec![own_executable()?, role.into()], argv::encode_all(&[words]).concat()].concat())
}

/// Tells `gpurun --ranks-per-gpu`, on another host, how many GPUs its ranks could use here.
pub fn count_gpus_here(env: &Env, words: &[OsString]) -> Result<u8, Fault> {
    let mut words = words.iter().cloned().map(argv::decode);
    let json = words.next().unwrap_or_default();
    let mut settings: Settings = serde_json::from_slice(json.as_bytes()).map_err(Fault::usage)?;
    settings.driver.shim_from = words.next().map(PathBuf::from);
    let identity = Identity::detect(env);
    let gpus = Preview::of_launch(env, &settings, Purpose::Launch)
        .and_then(|preview| preview.under_launcher(&identity).usable_gpus(&settings));
    output::out(&gpu_count::answer(gpus)).map(|()| 0)
}

fn own_executable() -> Result<OsString, Fault> {
    crate::sys::own_path().map(OsString::from).map_err(|error| {
        Fault::failed(format!("cannot find the gpurun executable: {}", reason(&error)))
    })
}

/// The program's file, as the ranks will find it.
fn program(env: &Env, run: &Run) -> Result<PathBuf, Fault> {
    let folder = srun::working_folder(&run.options.launch.launcher_arg);
    match folder.zip(run.command.first()) {
        Some((folder, name)) if name.as_bytes().contains(&b'/') => {
            launch::locate(env, &[folder.join(name).into()])
        }
        _ => Ok(run.program(env)?.map(|program| program.path).unwrap_or_default()),
    }
}

/// The launcher's whole command line, with words to go before and after the ranks' options.
fn command_line(
    runs: &[Run],
    launch: &Launch,
    before: &[&str],
    after: &[&str],
) -> Result<Vec<OsString>, Fault> {
    let owned = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
    let for_ranks = |run: &Run| {
        let parts = [
            Vec::from_iter(run.configured.word()),
            owned(before),
            launch.rank_options.clone(),
            run.words.iter().filter(|word| *word != "--dry-run").cloned().collect(),
            owned(after),
            owned(&["--"]),
            run.command.clone(),
        ];
        parts.concat()
    };
    let encoded = argv::encode_all(&runs.iter().map(for_ranks).collect::<Vec<_>>());
    let as_rank = [own_executable()?, LAUNCHED.into()];
    let mut line = launch.launcher.clone();
    if launch.component_options.is_empty() {
        line.extend(as_rank);
        line.extend(segments::join(launch.component_ranks.iter().copied().zip(encoded).collect()));
    } else {
        let options = [Vec::new()].into_iter().chain(launch.component_options.iter().cloned());
        for (options, words) in options.zip(encoded) {
            line.extend([options, as_rank.to_vec(), words].concat());
        }
    }
    Ok(line)
}
