//! `gpurun tune`: the progress bar, the files and the result.

pub mod args;
mod best;
mod request;

use crate::cli::config::Configuration;
use crate::cli::progress::ProgressBar;
use crate::cli::show::indented_json;
use crate::cli::show::tune::{TuneDocument, TuneDryRun};
use crate::cli::show::tune_text::{self, BEST};
use crate::cli::split::Split;
use crate::cli::{output, passed_on};
use crate::fault::Fault;
use crate::options::Common;
use crate::runs::new_folder;
use crate::site::Identity;
use crate::sys::command::quote;
use crate::sys::{Env, reason, replace_file};
use crate::tune::{self, Cut, Progress, Sweep};
use args::TuneArgs;

pub fn run(
    env: &Env,
    args: &TuneArgs,
    identity: &Identity,
    split: &Split,
    configuration: &Configuration,
) -> Result<u8, Fault> {
    passed_on::require_no_launcher("tune", identity)?;
    let mut sweep = request::sweep(env, args, split)?;
    let configured = passed_on::flags(&split.configured)?;
    passed_on::check_placeholders(
        &sweep.program,
        &[&configured[..], &sweep.entries[0].setting.flags].concat(),
    )?;
    if args.dry_run {
        output::result(&TuneDryRun(TuneDocument::new(&sweep)), &args.common)?;
        return Ok(0);
    }
    sweep.folder = new_folder(args.output.as_deref(), "gpurun-tune")?;
    run_showing_progress(&mut sweep, configuration, &args.common);

    let saved = save(&sweep, configuration);
    output::result(&TuneDocument::new(&sweep), &args.common)?;
    saved?;
    match &sweep.cut {
        Some(Cut::Trouble(cause)) => Err(Fault::failed(cause)),
        Some(Cut::Signal(number)) => Ok(128 + *number as u8),
        Some(Cut::Budget) | None => Ok(sweep.ranking().best().is_none().into()),
    }
}

fn run_showing_progress(sweep: &mut Sweep, configuration: &Configuration, common: &Common) {
    let bar = ProgressBar::new(common);
    tune::run(sweep, &mut |sweep, progress| match progress {
        Progress::Running(i, time) => {
            let text = tune_text::beside_bar(sweep, &sweep.entries[i], time);
            bar.draw(sweep.runs_done(), sweep.runs_planned(), &text);
        }
        Progress::Finished(i) => {
            // So that a sweep that is killed outright keeps its results. The last save reports a fault.
            let _ = save(sweep, configuration);
            if !common.quiet && (!bar.is_shown || common.verbose) {
                bar.say(&tune_text::progress(sweep, &sweep.entries[i]));
            }
        }
    });
}

/// Writes the results, and the best setting for `--config`.
fn save(sweep: &Sweep, configuration: &Configuration) -> Result<(), Fault> {
    let write = |name: &str, text: String| {
        let path = sweep.folder.join(name);
        replace_file(&path, text.as_bytes()).map_err(|error| {
            Fault::failed(format!("cannot write {}: {}", quote(&path), reason(&error)))
        })
    };
    write("results.json", indented_json(&TuneDocument::new(sweep)))?;
    let Some(best) = sweep.ranking().best() else {
        let _ = std::fs::remove_file(sweep.folder.join(BEST));
        return Ok(());
    };
    write(BEST, best::file(configuration, &best.setting.flags))
}
