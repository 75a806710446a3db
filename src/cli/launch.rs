//! `gpurun -n N PROGRAM`: start a launcher with gpurun in front of the program.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::invocation::{LAUNCHED, Run};
use super::{check, dry_run, output};
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::Purpose;
use crate::launch::{self, Target, argv};
use crate::leader::Preview;
use crate::options::MpiChoice;
use crate::site::launcher::srun;
use crate::site::start::Launch;
use crate::sys::command::{quote, quote_all};
use crate::sys::{Env, reason};

pub fn run(env: &Env, run: &Run) -> Result<u8, Fault> {
    let (settings, common) = (&run.options.settings, &run.options.common);
    let program = program(env, run)?;
    if let Some(path) = &settings.topology {
        if path.as_os_str() == "-" || (path.exists() && !path.is_file() && !path.is_dir()) {
            return Err(Fault::usage(format!(
                "--topology {}: the ranks cannot read a pipe again; save it to a file",
                quote(path)
            )));
        }
        NodeView::saved(path)?;
    }
    let purpose = if run.options.dry_run { Purpose::Look } else { Purpose::Launch };
    let target = Target {
        program: &program,
        command: &run.command,
        changes_paths: run.options.set.iter().any(|set| set.name.ends_with("PATH")),
        mpi: settings.mpi.or(run.command.is_empty().then_some(MpiChoice::None)),
        gpus_listed: settings.gpu_ids().map(|list| list.count()),
        count_gpus: &|| Preview::of_launch(env, settings, purpose)?.usable_gpus(settings),
    };
    let launch = launch::prepare(env, &run.options.launch, &target)?;
    if !common.quiet {
        output::warn(run.warning.as_slice());
        output::warn(&launch.warnings);
    }
    let words = command_line(run, &launch, if run.checks_only { &["check"] } else { &[] }, &[])?;
    if run.options.dry_run {
        return dry_run::of_launch(env, run, &launch, &words).map(|()| 0);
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
        && check::job(run, &launch, &command_line(run, &launch, &["check"], &["--quiet"])?)? != 0
    {
        return Ok(crate::fault::FaultKind::Failed as u8);
    }
    launch::run(&launch, &words)
}

/// The program's file, as the ranks will find it.
fn program(env: &Env, run: &Run) -> Result<PathBuf, Fault> {
    let folder = srun::working_folder(&run.options.launch.launcher_arg);
    match folder.zip(run.command.first()) {
        Some((folder, name)) if name.as_bytes().contains(&b'/') => {
            launch::locate(env, &[folder.join(name).into()])
        }
        _ => Ok(run.program(env)?.unwrap_or_default()),
    }
}

/// The launcher's whole command line, with words to go before and after the ranks' options.
fn command_line(
    run: &Run,
    launch: &Launch,
    before: &[&str],
    after: &[&str],
) -> Result<Vec<OsString>, Fault> {
    let me = std::env::current_exe().map_err(|error| {
        Fault::failed(format!("cannot find the gpurun executable: {}", reason(&error)))
    })?;
    let owned = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
    let for_ranks = [
        owned(before),
        launch.rank_options.clone(),
        run.words.iter().filter(|word| *word != "--dry-run").cloned().collect(),
        owned(after),
        owned(&["--"]),
        run.command.clone(),
    ];
    let encoded = argv::encode_all(&for_ranks.concat());
    Ok(launch
        .launcher
        .iter()
        .cloned()
        .chain([me.into_os_string(), LAUNCHED.into()])
        .chain(encoded)
        .collect())
}
