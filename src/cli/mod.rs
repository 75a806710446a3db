//! The command line: arguments, configuration files, tables, JSON and pictures. This is the only
//! code that prints.

mod args;
mod check;
mod config;
mod doctor;
mod foreign;
mod invocation;
mod launch;
mod manuals;
mod optional;
mod output;
mod plan;
mod report;
mod reporter;
mod shim;
mod show;
mod split;
mod status;
mod topo;
mod tune;
mod variables;
mod wrap;

use std::ffi::OsString;

use crate::check::trials;
use crate::fault::Fault;
use crate::gpu::nvidia::{DriverError, helper, mps};
use crate::rank::reservations;
use crate::sample;
use crate::site::Identity;
use crate::sys::{Env, relay};
use args::Tool;
use invocation::{Invocation, Mistake};

/// Runs the command, and returns its exit status unless it became the program.
pub fn main() -> u8 {
    crate::sys::inheritance::prepare_process();
    helper::run_in_own_executable();
    let words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let role = words.first().and_then(|word| word.to_str()?.strip_prefix("--internal="));
    role.and_then(|role| play(role, &words[1..])).unwrap_or_else(|| dispatch(words)).unwrap_or_else(
        |fault| {
            output::say(None, &fault.message);
            fault.kind as u8
        },
    )
}

/// Does the work of one of gpurun's own child processes, if `role` is one.
fn play(role: &str, words: &[OsString]) -> Option<Result<u8, Fault>> {
    let done = |outcome: std::io::Result<()>| Some(outcome.map(|()| 0).map_err(Fault::failed));
    let print = |text: Result<String, DriverError>| {
        Some(text.map_err(Fault::failed).and_then(|text| output::out(&text)).map(|()| 0))
    };
    let answer = match role {
        mps::KEEPER => return done(mps::keep()),
        sample::SAMPLER => return done(sample::record()),
        reservations::RESERVATIONS => return done(reservations::serve()),
        relay::WITNESS => return done(relay::witness()),
        "manuals" => return done(manuals::write(words.first()?.as_ref())),
        "small-kernels" => {
            let time = crate::units::parse_time(words.get(1)?.to_str()?).ok()?;
            return print(crate::check::small_kernels(words[0].as_ref(), time));
        }
        "allocate" => return print(trials::allocate(words.first()?.to_str()?.parse().ok()?)),
        "nvml-footprint" => return print(trials::nvml_footprint()),
        "check" => helper::reply(&crate::check::perform()),
        question => helper::answer(question)?,
    };
    Some(output::out(&answer).map(|()| 0))
}

fn dispatch(words: Vec<OsString>) -> Result<u8, Fault> {
    let env = &Env::capture();
    let identity = Identity::detect(env);
    match invocation::parse(words, &identity) {
        Ok(Invocation::Help(text)) => output::out(&text).map(|()| 0),
        Ok(Invocation::Launch(run)) => launch::run(env, &run),
        Ok(Invocation::Wrap(run)) => Ok(wrap::run(env, &identity, &run)),
        Ok(Invocation::Tool(tool, split)) => match (*tool, split.command.first()) {
            (Tool::Tune(args), _) => tune::run(&args, &identity, &split),
            (Tool::Shim(args), _) => shim::run(&args, &split.command),
            (Tool::Doctor(args), _) => doctor::run(env, &args, &identity, &split.command),
            (Tool::Report(common), _) => report::run(env, &common, &split.command),
            (_, Some(extra)) => Err(Fault::usage(format!(
                "unexpected argument {}; a node file goes after --topology",
                crate::sys::command::quote(extra)
            ))),
            (Tool::Topo(args), None) => topo::run(&args),
            (Tool::Plan(args), None) => plan::run(env, &args),
            (Tool::Status(args), None) => status::run(env, &args),
        },
        // Every rank has the same mistake in its arguments, and one of them is to say so.
        Err(Mistake::InJob(fault)) => Ok(wrap::fail_together(env, &identity, fault)),
        Err(Mistake::InTool(fault)) => Err(fault),
    }
}
