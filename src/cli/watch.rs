//! `gpurun report --pid` and `--job`: a report on a job that is already running.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::args::ReportArgs;
use super::progress::ProgressBar;
use super::{output, report};
use crate::fault::Fault;
use crate::sample::watch::{self, WatchProgress, WatchTarget};
use crate::sample::{self, NODES, Recording};
use crate::site::Identity;
use crate::site::launcher::srun::RunningJob;
use crate::sys::command::quote;
use crate::sys::{Env, reason};
use crate::units::{counted, rough_time};

const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// `gpurun report`, which reads recordings unless it is told to watch.
pub fn run(
    env: &Env,
    args: &ReportArgs,
    identity: &Identity,
    words: &[OsString],
) -> Result<u8, Fault> {
    let Some(target) = target(env, args, identity, words)? else {
        return report::run(env, &args.common, words);
    };
    let folder =
        args.output.clone().unwrap_or_else(|| sample::default_folder(Some(&target.label())));
    let unwritable = |error| {
        Fault::failed(format!(
            "cannot write in {} ({}); name another folder with --output DIR",
            quote(&folder),
            reason(&error)
        ))
    };
    let new_folders = make_folders(&folder.join(NODES)).map_err(unwritable)?;
    let files = record(env, args, &target)
        .and_then(|gathered| save(&folder, &watch::merge(gathered)).map_err(unwritable));
    if files.is_err() {
        new_folders.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
    report::run(env, &args.common, &Vec::from_iter(files?.into_iter().map(OsString::from)))
}

fn target(
    env: &Env,
    args: &ReportArgs,
    identity: &Identity,
    words: &[OsString],
) -> Result<Option<WatchTarget>, Fault> {
    if args.pid.is_empty() && args.job.is_none() {
        let option = [("--for", args.time.is_some()), ("--output", args.output.is_some())];
        return match option.into_iter().find(|&(_, is_given)| is_given) {
            Some((name, _)) => Err(Fault::usage(format!(
                "{name} is for watching a running job; add --pid PID or --job ID"
            ))),
            None => Ok(None),
        };
    }
    // `--pid $(pgrep solver)` gives the later pids as words of their own.
    let is_pid = |word: &&OsString| {
        !args.pid.is_empty() && word.to_str().is_some_and(|text| text.parse::<u64>().is_ok())
    };
    if let Some(word) = words.iter().find(|word| !is_pid(word)) {
        let word = quote(word);
        return Err(Fault::usage(format!(
            "unexpected argument {word}: a watch reads no recordings; to put its files there, write --output {word}"
        )));
    }
    let Some(job) = &args.job else {
        let more = words.iter().map(|word| word.to_string_lossy().into_owned());
        return WatchTarget::of_pids(&Vec::from_iter(args.pid.iter().cloned().chain(more)))
            .map(Some);
    };
    if identity.size > 1 {
        return Err(Fault::usage(format!(
            "--job reaches all the job's nodes by itself, and this is one of {} tasks; run it once, without a launcher",
            identity.size
        )));
    }
    Ok(Some(WatchTarget::Job(RunningJob::find(env, job)?)))
}

/// Makes sure that the result can be saved, before the user waits for it. Returns the folders that
/// are new, the innermost first.
fn make_folders(nodes: &Path) -> std::io::Result<Vec<PathBuf>> {
    let new = nodes.ancestors().take_while(|folder| !folder.exists()).map(Path::to_owned).collect();
    std::fs::create_dir_all(nodes)?;
    rustix::fs::access(nodes, rustix::fs::Access::WRITE_OK)?;
    Ok(new)
}

/// The user has waited for these, so a disk that has filled meanwhile must not lose them.
fn save(folder: &Path, recordings: &[Recording]) -> std::io::Result<Vec<PathBuf>> {
    let error = match watch::save(folder, recordings) {
        Ok(files) => return Ok(files),
        Err(error) => error,
    };
    let spare = tempfile::Builder::new().prefix("gpurun-report-").tempdir()?;
    std::fs::create_dir(spare.path().join(NODES))?;
    let files = watch::save(spare.path(), recordings)?;
    let (folder, cause, spare) = (quote(folder), reason(&error), quote(spare.keep()));
    output::warn(&[format!("cannot write in {folder} ({cause}), so the report goes to {spare}")]);
    Ok(files)
}

fn record(env: &Env, args: &ReportArgs, target: &WatchTarget) -> Result<watch::Gathered, Fault> {
    let (time, bar) = (args.time.unwrap_or(DEFAULT_TIME), ProgressBar::new(&args.common));
    let mut show = |progress| match progress {
        WatchProgress::Begun { .. } if args.common.quiet => {}
        WatchProgress::Begun { ranks, nodes } => {
            let place = if nodes > 1 { format!(" on {nodes} nodes") } else { String::new() };
            bar.say(&format!(
                "watching {}{place} for {}; Ctrl-C gives the report so far",
                counted(ranks, "rank"),
                rough_time(time)
            ));
        }
        WatchProgress::Passed(passed) => {
            bar.draw(passed.as_secs() as usize, time.as_secs() as usize, "s")
        }
    };
    watch::gather(env, target, time, args.driver.settings(), &mut show)
}
