//! `gpurun tune`: the progress bar, the files and the result.

pub mod args;
mod request;

use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use crate::cli::split::Split;
use crate::cli::{config, output, show};
use crate::fault::Fault;
use crate::site::Identity;
use crate::sys::command::quote;
use crate::sys::{Env, list_dir, reason, replace_file};
use crate::tune::{Cut, Flag, Progress, Standing, Sweep};
use args::TuneArgs;

pub fn run(env: &Env, args: &TuneArgs, identity: &Identity, split: &Split) -> Result<u8, Fault> {
    if identity.size > 1 {
        return Err(Fault::usage(format!(
            "tune starts jobs, and this is already one of {} ranks; drop the outer launcher",
            identity.size
        )));
    }
    let mut sweep = request::sweep(env, args, split)?;
    let configured = request::flags(&split.configured)?;
    request::check_placeholders(
        &sweep.program,
        &[&configured[..], &sweep.entries[0].setting.flags].concat(),
    )?;
    if args.dry_run {
        let commands = sweep.entries.iter().map(|entry| show::tune::command(&sweep, entry) + "\n");
        return match args.common.json {
            true => output::json(&show::tune::json(&sweep)),
            false => output::out(&commands.collect::<String>()),
        }
        .map(|()| 0);
    }
    sweep.folder = new_folder(args.output.as_deref())?;

    let has_bar = !args.common.quiet && std::io::stderr().is_terminal();
    let draw = |bar: &str| _ = has_bar.then(|| output::aside(&format!("\r{bar}\x1b[K")));
    sweep.run(&mut |sweep, progress| match progress {
        Progress::Running(i, time) => draw(&show::tune::bar(sweep, &sweep.entries[i], time)),
        Progress::Finished(i) => {
            // So that a sweep that is killed outright keeps its results. The last save reports a fault.
            let _ = save(sweep, &configured);
            if !args.common.quiet && (!has_bar || args.common.verbose) {
                draw("");
                output::say(None, &show::tune::progress(sweep, &sweep.entries[i]));
            }
        }
    });
    draw("");

    let saved = save(&sweep, &configured);
    match args.common.json {
        true => output::json(&show::tune::json(&sweep))?,
        false => output::out(&show::tune::text(&sweep))?,
    }
    match (sweep.cut.as_ref(), saved?) {
        (Some(Cut::Trouble(cause)), _) => Err(Fault::failed(cause)),
        (Some(Cut::Signal(number)), _) => Ok(128 + *number as u8),
        (_, has_best) => Ok((!has_best).into()),
    }
}

/// An earlier sweep's results are never replaced.
fn new_folder(named: Option<&Path>) -> Result<PathBuf, Fault> {
    let refused = |path: &Path, cause: String| {
        Fault::usage(format!(
            "cannot keep the results in {}: {cause}; name another folder with --output",
            quote(path)
        ))
    };
    if let Some(path) = named {
        std::fs::create_dir_all(path).map_err(|error| refused(path, reason(&error)))?;
        return if list_dir(path).is_empty() {
            Ok(path.to_owned())
        } else {
            Err(refused(path, "it is not empty".into()))
        };
    }
    let mut path = PathBuf::from("gpurun-tune");
    for number in 2.. {
        match std::fs::create_dir(&path) {
            Ok(()) => break,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path = format!("gpurun-tune-{number}").into()
            }
            Err(error) => return Err(refused(&path, reason(&error))),
        }
    }
    Ok(path)
}

/// Writes the results, and the best setting for `--config`. Returns whether there is one.
fn save(sweep: &Sweep, configured: &[Flag]) -> Result<bool, Fault> {
    let write = |name: &str, text: String| {
        let path = sweep.folder.join(name);
        replace_file(&path, text.as_bytes()).map_err(|error| {
            Fault::failed(format!("cannot write {}: {}", quote(&path), reason(&error)))
        })
    };
    write("results.json", format!("{:#}\n", show::tune::json(sweep)))?;
    let Some((best, Standing::Best)) = sweep.ranking().first().copied() else {
        let _ = std::fs::remove_file(sweep.folder.join(show::tune::BEST));
        return Ok(false);
    };
    let options = configured
        .iter()
        .chain(&best.setting.flags)
        .map(|flag| (flag.name.as_str(), flag.value.as_deref()));
    write(show::tune::BEST, config::to_toml(options)).map(|()| true)
}
