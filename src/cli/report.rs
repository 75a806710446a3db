//! `gpurun report`, and the same at the end of a run with `--report`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::args::Common;
use super::{output, show};
use crate::fault::Fault;
use crate::report::{self, Report, Run};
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
    let run = Run::newest(&paths)?;
    let report = Report::of(&run);
    let saved = save(&report);
    if common.json {
        output::json(&show::report::json(&report))?;
    } else {
        output::out(&format!(
            "{}\n{}",
            show::report::tables(&report),
            show::report::verdict(&report)
        ))?;
    }
    if run.others > 0 && !common.quiet {
        let files = counted(run.others, "recording");
        output::say(
            None,
            &format!("this is the newest run; to see another, name its files ({files} left out)"),
        );
    }
    let page = saved?;
    if !common.quiet {
        output::say(None, &format!("timelines are in {}", quote(page)));
    }
    Ok(0)
}

/// Writes the JSON and the page beside the recordings, and returns the page's path.
fn save(report: &Report) -> Result<PathBuf, Fault> {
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
    write("report.json", format!("{:#}\n", show::report::json(report)))?;
    write("report.html", show::page::html(report))
}

/// What the rank does that started `sampler`. With `signals` it may wait for the other nodes.
pub fn conclude(sampler: &Sidecar, common: &Common, signals: Option<&Signals>) {
    let own = Path::new(&sampler.address.place);
    if !report::leads(own) && !sampler.is_replacement {
        return;
    }
    let concluded = Run::around(own).and_then(|mut run| {
        if let Some(signals) = signals {
            run.await_end(|time| !signals.next(time).is_some_and(|signal| signal.is_fatal()));
        }
        let report = Report::of(&run);
        let saved = save(&report);
        if common.json && !common.quiet {
            output::aside(&format!("{}\n", show::report::json(&report)));
        } else if !common.quiet {
            let here = std::env::current_dir().unwrap_or_default();
            let page = saved.iter().map(|page| {
                format!("timelines are in {}\n", quote(page.strip_prefix(&here).unwrap_or(page)))
            });
            let text = show::report::verdict(&report) + &page.collect::<String>();
            output::aside(
                &text.lines().map(|line| format!("gpurun: {line}\n")).collect::<String>(),
            );
        }
        saved
    });
    output::warn(concluded.err().map(|fault| format!("--report: {fault}")).as_slice());
}
