//! `gpurun shim`: the driver repair for commands and shells that gpurun does not place.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::json;

use super::args::{Shell, ShimArgs};
use super::output;
use crate::fault::Fault;
use crate::gpu::nvidia::{Attempt, DriverError, Probe, cuda};
use crate::launch::exec_fault;
use crate::sys::Env;
use crate::sys::command::{self, quote};
use crate::sys::process::Process;

pub fn run(env: &Env, args: &ShimArgs, words: &[OsString]) -> Result<u8, Fault> {
    if args.env.is_some() && !words.is_empty() {
        return Err(Fault::usage("give shim either --env or a command"));
    }
    let probe = Probe::new(env, &args.driver.settings());
    let Attempt { listed, shim } = probe.through_nvml().map_err(Fault::failed)?;
    let is_query = args.env.is_none() && words.is_empty();
    match (listed, &shim) {
        (Ok(_) | Err(DriverError::NoDevice), _) => {}
        (Err(error @ DriverError::Unrepaired { .. }), Some(_)) if is_query => {
            return Err(Fault::failed(format!("CUDA is repaired, but NVML still fails: {error}")));
        }
        // CUDA is mended, which may be all that the command needs.
        (Err(_), Some(_)) if args.common.quiet => {}
        (Err(error), Some(_)) => output::warn(&[format!("NVML still fails: {error}")]),
        (Err(error), None) => return Err(Fault::failed(error)),
    }
    if shim.is_none() && !probe.finds_cuda() && !args.common.quiet {
        output::warn(&[format!(
            "{} is not on the search path; gpurun doctor says more",
            cuda::LIBRARY
        )]);
    }
    let variables = shim.as_ref().map(|shim| shim.variables(env)).unwrap_or_default();
    let summary = shim
        .as_ref()
        .map_or("the driver's libraries match its kernel module; no shim is needed", |shim| {
            &shim.summary
        });
    if is_query {
        let as_json = json!({"format": 1, "folder": shim.as_ref().map(|shim| shim.folder().to_string_lossy()), "summary": summary});
        return if args.common.json {
            output::json(&as_json)
        } else {
            output::out(&format!("{summary}\n"))
        }
        .map(|()| 0);
    }
    if shim.is_some() && !args.common.quiet {
        output::say(None, summary);
    }
    if let Some(shell) = args.env {
        return output::out(
            &variables
                .iter()
                .map(|(name, value)| assignment(env, shell, name, value))
                .collect::<Result<String, _>>()?,
        )
        .map(|()| 0);
    }
    if let Some(warning) =
        shim.zip(env.find_program(&words[0])).and_then(|(shim, program)| shim.defeated_by(&program))
    {
        output::warn(&[warning]);
    }
    // The command is looked up on the new PATH, which may hold a matching nvidia-smi.
    Err(exec_fault(
        &words[0],
        &command::exec(Command::new(&words[0]).args(&words[1..]).envs(variables)),
    ))
}

fn assignment(env: &Env, shell: Shell, name: &str, value: &OsString) -> Result<String, Fault> {
    // The login shell may not be the one that is asking.
    let caller = Process::current()
        .and_then(|me| Process::read(me.parent))
        .map(|parent| parent.name)
        .filter(|name| name.ends_with("sh"));
    let is_csh = shell == Shell::Csh
        || (shell == Shell::Auto
            && caller.as_deref().or(env.text("SHELL")).is_some_and(|shell| shell.ends_with("csh")));
    if value.to_str().is_none() || value.as_bytes().iter().any(u8::is_ascii_control) {
        let message = format!(
            "{name} holds characters that not every shell can quote; use gpurun shim -- COMMAND"
        );
        return Err(Fault::failed(message));
    }
    Ok(match is_csh {
        // csh expands history even inside single quotes.
        true => format!("setenv {name} {};\n", quote(value).replace('!', "\\!")),
        false => format!("export {name}={};\n", quote(value)),
    })
}
