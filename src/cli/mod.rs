//! The command line: arguments, configuration files, tables, JSON and pictures. This is the only
//! code that prints for the user.

mod args;
mod check;
mod components;
mod config;
mod configured;
mod definition;
mod doctor;
mod dry_run;
mod farm;
mod flags;
mod foreign;
mod invocation;
mod launch;
mod manuals;
mod optional;
mod output;
mod parser;
mod passed_on;
mod plan;
mod progress;
mod report;
mod reporter;
mod roles;
mod sections;
mod shim;
mod show;
mod show_config;
mod split;
mod status;
mod topo;
mod tune;
mod watch;
mod wrap;

use std::ffi::{OsStr, OsString};

use crate::fault::Fault;
use crate::gpu::helper;
use crate::site::Identity;
use crate::sys::Env;
use args::Tool;
use config::Configuration;
use invocation::{Invocation, Mistake};
use split::Split;

/// Runs the command, and returns its exit status unless it became the program.
pub fn main() -> u8 {
    crate::sys::inheritance::prepare_process();
    helper::run_in_own_executable();
    let env = &Env::capture();
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let first = words.first().filter(|word| *word != invocation::LAUNCHED);
    let role = first.and_then(|word| word.to_str()?.strip_prefix("--internal="));
    let outcome = match role.and_then(|role| roles::play(env, role, &words[1..])) {
        Some(outcome) => outcome,
        None => dispatch(env, words),
    };
    outcome.unwrap_or_else(|fault| {
        output::say(None, &fault.message);
        fault.kind as u8
    })
}

fn unexpected_argument(tool: &Tool, word: &OsStr) -> Fault {
    let word = crate::sys::command::quote(word);
    let fix = match tool {
        Tool::Topo(_) => format!("if it is a node file, write --topology {word}"),
        Tool::Plan(_) => format!(
            "if it is a node file, write --topology {word}, \
             and if it is an option's value, join the two as in --mps=on"
        ),
        _ => "remove it".into(),
    };
    Fault::usage(format!("unexpected argument {word}: this command takes no program; {fix}"))
}

fn dispatch(env: &Env, words: Vec<OsString>) -> Result<u8, Fault> {
    let identity = Identity::detect(env);
    match invocation::parse(env, words, &identity) {
        Ok(Invocation::Help(text)) => output::out(&text).map(|()| 0),
        Ok(Invocation::ShowConfig(settings)) => show_config::run(&settings),
        Ok(Invocation::Launch(runs)) => launch::run(env, &runs),
        Ok(Invocation::CoupledPlan(components)) => plan::run(env, &components),
        Ok(Invocation::Wrap(run)) => Ok(wrap::run(env, &identity, &run)),
        Ok(Invocation::Tool(tool, split, configuration)) => {
            run_tool(env, *tool, &identity, &split, &configuration)
        }
        Err(Mistake::InJob(fault)) => Ok(wrap::fail_together(env, &identity, fault)),
        Err(Mistake::InTool(fault)) => Err(fault),
    }
}

#[cold]
fn run_tool(
    env: &Env,
    tool: Tool,
    identity: &Identity,
    split: &Split,
    configuration: &Configuration,
) -> Result<u8, Fault> {
    match (tool, split.command.first()) {
        (Tool::Tune(args), _) => tune::run(env, &args, identity, split, configuration),
        (Tool::Farm(args), _) => farm::run(env, &args, identity, split),
        (Tool::Shim(args), _) => shim::run(env, &args, &split.command),
        (Tool::Doctor(args), _) => doctor::run(env, &args, identity, &split.command),
        (Tool::Report(args), _) => watch::run(env, &args, identity, &split.command),
        (tool, Some(extra)) => Err(unexpected_argument(&tool, extra)),
        (Tool::Topo(args), None) => topo::run(env, &args),
        (Tool::Plan(args), None) => plan::run(env, &[*args]),
        (Tool::Status(args), None) => status::run(env, &args),
    }
}
