//! `gpurun shim`: the driver repair for commands and shells that gpurun does not place.

use std::ffi::OsString;
use std::process::Command;

use super::args::{Shell, ShimArgs};
use super::output;
use super::show::shim::{ShellSyntax, ShimDocument, assignment};
use crate::fault::Fault;
use crate::gpu::likely_vendor;
use crate::gpu::nvidia::shim::require_nvidia;
use crate::gpu::nvidia::{Attempt, DriverError, Probe, cuda};
use crate::launch::exec_fault;
use crate::sys::process::Process;
use crate::sys::{Env, command};

pub fn run(env: &Env, args: &ShimArgs, words: &[OsString]) -> Result<u8, Fault> {
    if args.env.is_some() && !words.is_empty() {
        return Err(Fault::usage("gpurun shim takes either --env or a command; drop one of them"));
    }
    require_nvidia("the shim", likely_vendor(env, args.driver.vendor))?;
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
    if is_query {
        output::result(&ShimDocument::new(shim.as_ref()), &args.common)?;
        return Ok(0);
    }
    if let Some(shim) = &shim
        && !args.common.quiet
    {
        output::say(None, &shim.summary);
    }
    let variables = shim.as_ref().map(|shim| shim.variables(env)).unwrap_or_default();
    if let Some(shell) = args.env {
        let syntax = syntax_of(env, shell);
        let lines = variables.iter().map(|(name, value)| assignment(syntax, name, value));
        output::out(&lines.collect::<Result<String, _>>()?)?;
        return Ok(0);
    }
    if let Some(shim) = &shim
        && let Some(program) = env.find_program(&words[0])
        && let Some(warning) = shim.defeated_by(&program)
    {
        output::warn(&[warning]);
    }
    // The command is looked up on the new PATH, which may hold a matching nvidia-smi.
    let error = command::exec(Command::new(&words[0]).args(&words[1..]).envs(variables));
    Err(exec_fault(&words[0], &error))
}

fn syntax_of(env: &Env, shell: Shell) -> ShellSyntax {
    // The login shell may not be the one that is asking.
    let parent = Process::current().and_then(|me| Process::read(me.parent));
    let caller = parent.map(|parent| parent.name).filter(|name| name.ends_with("sh"));
    let looks_like_csh =
        caller.as_deref().or(env.text("SHELL")).is_some_and(|name| name.ends_with("csh"));
    if shell == Shell::Csh || (shell == Shell::Auto && looks_like_csh) {
        ShellSyntax::Csh
    } else {
        ShellSyntax::Sh
    }
}
