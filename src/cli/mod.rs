//! The command line: arguments, configuration files, tables, JSON and pictures. This is the only
//! code that prints.

mod args;
mod config;
mod launch;
mod output;
mod plan;
mod show;
mod split;
mod topo;
mod wrap;

use std::ffi::OsString;

use crate::fault::Fault;
use crate::rank::Identity;
use args::{Invocation, Subcommand};

/// Runs the command, and returns its exit status unless it became the program.
pub fn main() -> u8 {
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let outcome = match words.first().and_then(|word| word.to_str()?.strip_prefix("--internal=")) {
        Some("cuda-devices") => {
            output::out(&format!("\n{}\n", crate::node::live::print_cuda_devices())).map(|()| 0)
        }
        _ => dispatch(words),
    };
    outcome.unwrap_or_else(|fault| {
        output::say(None, &fault.message);
        fault.kind as u8
    })
}

fn dispatch(words: Vec<OsString>) -> Result<u8, Fault> {
    let identity = Identity::detect();
    match args::parse(words, &identity) {
        Ok(Invocation::Help(text)) => output::out(&text).map(|()| 0),
        Ok(Invocation::Subcommand(Subcommand::Topo(args))) => topo::run(&args),
        Ok(Invocation::Subcommand(Subcommand::Plan(args))) => plan::run(&args),
        Ok(Invocation::Launch(run)) => launch::run(&run),
        Ok(Invocation::Wrap(run)) => Ok(wrap::run(&identity, &run)),
        // Every rank has the same mistake in its arguments, and one of them is to say so.
        Err(fault) => Ok(wrap::fail_together(&identity, fault)),
    }
}
