//! `--dry-run`: what would be run, by a launch or by one rank.

use std::ffi::OsString;

use serde_json::json;

use super::args::RunOptions;
use super::invocation::Run;
use super::{output, show};
use crate::fault::Fault;
use crate::gpu::nvidia::Purpose;
use crate::launch::Launch;
use crate::leader::Preview;
use crate::options::variables::SetVariable;
use crate::site::scheduler;
use crate::sys::Env;
use crate::sys::command::{self, Variable, quote_all};

pub fn of_launch(env: &Env, run: &Run, launch: &Launch, words: &[OsString]) -> Result<(), Fault> {
    // In a scheduler's job the ranks may run elsewhere, and on CPUs that this process does not have.
    let here = scheduler::grant(env).is_none() && run.options.launch.launcher_arg.is_empty();
    let planned = here
        .then(|| Preview::of_launch(env, &run.options.settings, Purpose::Look)?.plan(launch.ranks));
    let (planned, refusal) = match planned.transpose() {
        Ok(planned) => (planned, None),
        Err(fault) => (None, Some(format!("a run on this node would fail: {fault}"))),
    };
    let warnings: Vec<String> =
        planned.iter().flat_map(|planned| planned.warnings.clone()).chain(refusal).collect();
    if run.options.common.json {
        let command: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let ranks = planned.as_ref().map(|planned| show::plan::json(planned)["ranks"].take());
        return output::json(
            &json!({"format": 1, "command": command, "ntasks": launch.ranks, "ranks": ranks, "warnings": warnings}),
        );
    }
    let copies = if launch.launcher.is_empty() {
        format!("  # {} local processes", launch.ranks)
    } else {
        String::new()
    };
    let table = planned.as_ref().map(show::plan::table).unwrap_or_default();
    output::out(&format!(
        "{}{}{copies}\n{table}",
        command::quote_variables(&launch.variables),
        quote_all(words)
    ))?;
    output::warn(if run.options.common.quiet { &[] } else { &warnings });
    Ok(())
}

pub fn of_rank(
    env: &Env,
    options: &RunOptions,
    variables: &[Variable],
    words: &[OsString],
) -> Result<(), Fault> {
    let users = options.set.iter().map(SetVariable::variable);
    let mut changes: Vec<Variable> = users.chain(variables.iter().cloned()).collect();
    changes.retain(|(name, value)| value.is_some() || env.raw(name).is_some());
    if options.common.json {
        let command: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let environment: std::collections::BTreeMap<_, _> = changes
            .iter()
            .filter_map(|(name, value)| Some((name, value.as_ref()?.to_string_lossy())))
            .collect();
        return output::out(&format!(
            "{}\n",
            json!({"format": 1, "environment": environment, "command": command})
        ));
    }
    output::out(&format!("{}{}\n", command::quote_variables(&changes), quote_all(words)))
}
