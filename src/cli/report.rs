//! `gpurun report`, and the same at the end of a run with `--report`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::output;
use super::show::report::ReportDocument;
use super::show::{indented_json, page};
use crate::fault::Fault;
use crate::options::Common;
use crate::report::{self, RecordedRun, RunReport};
use crate::sample;
use crate::site::scheduler;
use crate::sys::command::quote;
use crate::sys::sidecar::Sidecar;
use crate::sys::signals::Signals;
use crate::sys::{Env, reason, replace_file};
use crate::units::counted;

pub fn run(env: &Env, common: &Common, words: &[OsString]) -> Result<u8, Fault> {
    let mut paths: Vec<PathBuf> =
        words.iter().map(|word| env.expand_home(word.clone()).into()).collect();
    if paths.is_empty() {
        let grant = scheduler::grant(env);
        paths = sample::default_folders(grant.as_ref().map(|grant| grant.job_id()));
    }
    let run = RecordedRun::newest(&paths)?;
    let report = RunReport::of(&run);
    let saved = save(&report);
    output::result(&ReportDocument::new(&report), common)?;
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

/// Writes the JSON and the page beside the recordings, and returns the page's path.
fn save(report: &RunReport) -> Result<PathBuf, Fault> {
    let write = |name: &str, text: String| {
        let path = report.run.folder().join(name);
        let failed = |error| {
            Fault::failed(format!(
                "cannot write {} ({}); copy the folder to a place of your own",
                quote(&path),
                reason(&error)
            ))
        };
        replace_file(&path, text.as_bytes()).map_err(failed).map(|()| path.clone())
    };
    write("report.json", indented_json(&ReportDocument::new(report)))?;
    write("report.html", page::html(report))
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
