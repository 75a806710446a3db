//! `gpurun report`, and the same at the end of a run with `--report`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::output::{self, JsonLayout};
use super::show::page;
use super::show::report::ReportDocument;
use crate::fault::Fault;
use crate::options::Common;
use crate::report::{self, REPORT_JSON, RecordedRun, RunReport};
use crate::sample;
use crate::site::scheduler;
use crate::sys::command::quote;
use crate::sys::sidecar::Sidecar;
use crate::sys::signals::Signals;
use crate::sys::{Env, reason, replace_file_with};
use crate::units::counted;

const PAGE: &str = "report.html";

pub fn run(env: &Env, common: &Common, words: &[OsString]) -> Result<u8, Fault> {
    let mut paths: Vec<PathBuf> =
        words.iter().map(|word| env.expand_home(word.clone()).into()).collect();
    if paths.is_empty() {
        let grant = scheduler::grant(env);
        paths = sample::default_folders(grant.as_ref().map(|grant| grant.job_id()));
    }
    let mut run = RecordedRun::newest(&paths)?;
    report::mark_running(&mut run.saved);
    let report = RunReport::of(&run);
    let saved = if paths.iter().all(|path| path.is_dir()) {
        save(&report)
    } else {
        save_in(&report, &run.folder_for_part().unwrap_or_else(|| run.folder()))
    };
    if let Err(fault) = output::result(&ReportDocument::new(&report), common) {
        // A large run's JSON needs room in the folder too, and the fault in saving has the fix.
        return Err(saved.err().unwrap_or(fault));
    }
    if run.others > 0 && !common.quiet {
        let files = counted(run.others, "recording");
        let message = format!(
            "this is the newest run, with {files} left out; to see another run, name its files"
        );
        output::say(None, &message);
    }
    let page = saved?;
    if !common.quiet {
        output::say(None, &format!("timelines are in {}", quote(page)));
    }
    Ok(0)
}

/// Writes the JSON and the page beside the recordings, and returns the page's path. If the run has
/// a folder of its own, they go there, and those beside the recordings are copies.
fn save(report: &RunReport) -> Result<PathBuf, Fault> {
    let shared = report.run.folder();
    let Some(own) = report.run.own_folder() else { return save_in(report, &shared) };
    let page = save_in(report, &own)?;
    for name in [REPORT_JSON, PAGE] {
        let copy = |file: &mut File| io::copy(&mut File::open(own.join(name))?, file).map(drop);
        write(&shared.join(name), copy)?;
    }
    Ok(page)
}

fn save_in(report: &RunReport, folder: &Path) -> Result<PathBuf, Fault> {
    fs::create_dir_all(folder).map_err(|error| unwritable(folder, &error))?;
    let document = ReportDocument::new(report);
    write(&folder.join(REPORT_JSON), |file| {
        output::write_json(file, &document, JsonLayout::Indented)
    })?;
    write(&folder.join(PAGE), |file| file.write_all(page::html(report).as_bytes()))?;
    Ok(folder.join(PAGE))
}

/// Replaces a file, unless a user has given its name to a recording.
fn write(path: &Path, content: impl FnOnce(&mut File) -> io::Result<()>) -> Result<(), Fault> {
    if report::is_recording(path) {
        let fix = "rename it to have the report saved under that name";
        output::warn(&[format!("{} is a recording, and stays as it is; {fix}", quote(path))]);
        return Ok(());
    }
    replace_file_with(path, content).map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Fault {
    let (path, cause) = (quote(path), reason(error));
    Fault::failed(format!("cannot write {path} ({cause}); copy the folder to a place of your own"))
}

/// What the rank does that started `sampler`. With `signals` it may wait for the other nodes.
pub fn conclude(sampler: &Sidecar, common: &Common, signals: Option<&Signals>) {
    let own = Path::new(&sampler.address.place);
    if !report::leads(own) && !sampler.is_replacement {
        return;
    }
    if let Err(fault) = report_run_around(own, common, signals) {
        output::warn(&[format!("--report: {fault}")]);
    }
}

fn report_run_around(own: &Path, common: &Common, signals: Option<&Signals>) -> Result<(), Fault> {
    let mut run = RecordedRun::around(own)?;
    if let Some(signals) = signals {
        run.await_end(|time| !signals.next(time).is_some_and(|signal| signal.is_fatal()));
    }
    let report = RunReport::of(&run);
    let saved = save(&report);
    output::beside_program(&ReportDocument::new(&report), common);
    let page = saved?;
    if !common.quiet && !common.json {
        let here = std::env::current_dir().unwrap_or_default();
        let page = page.strip_prefix(&here).unwrap_or(&page);
        output::say(None, &format!("timelines are in {}", quote(page)));
    }
    Ok(())
}
