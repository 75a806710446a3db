//! Starting the launcher.

use std::ffi::OsString;
use std::fs::File;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::program::exec_fault;
use crate::fault::Fault;
use crate::site::launcher::local;
use crate::site::start::Launch;
use crate::sys::command;
use crate::sys::relay::Relay;
use crate::sys::signals::{Signals, shell_status};

/// Runs a launch, whose whole command line is `words`. Usually this process becomes the launcher.
/// Otherwise this returns the job's exit status.
pub fn run(launch: &Launch, words: &[OsString]) -> Result<u8, Fault> {
    if launch.launcher.is_empty() {
        return local::run(words, launch.ranks, None);
    }
    let mut launcher = process(launch, words);
    let status = match &launch.parent {
        Some(parent) => parent.run(&mut launcher),
        None => Err(command::exec(&mut launcher)),
    };
    status.map_err(|error| Fault::failed(exec_fault(&words[0], &error)))
}

/// Runs a launch as a child, with no input and with its standard output going to a file.
pub fn run_into(launch: &Launch, words: &[OsString], output: &File) -> Result<u8, Fault> {
    if launch.launcher.is_empty() {
        return local::run(words, launch.ranks, Some(output));
    }
    let attend = || {
        let mut launcher = process(launch, words);
        launcher.stdin(Stdio::null()).stdout(output.try_clone()?);
        if let Some(parent) = &launch.parent {
            return parent.run(&mut launcher);
        }
        let signals = Signals::hold();
        let mut child = signals.spawn(&mut launcher, Signal::TERM)?;
        Ok(shell_status(Relay::start(None).attend(&mut child, &signals, |_| {})?))
    };
    attend().map_err(|error| Fault::failed(exec_fault(&words[0], &error)))
}

fn process(launch: &Launch, words: &[OsString]) -> Command {
    let mut launcher = Command::new(&words[0]);
    command::set_variables(launcher.args(&words[1..]), &launch.variables);
    launcher
}
