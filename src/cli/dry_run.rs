//! `--dry-run`: what would be run, by a launch or by one rank.

use std::ffi::OsString;

use super::invocation::Run;
use super::output;
use super::show::dry_run::{LaunchDryRun, RankDryRun};
use crate::fault::Fault;
use crate::gpu::Purpose;
use crate::leader::{ComponentRanks, Preview};
use crate::options::Common;
use crate::rank::RankProgram;
use crate::site::scheduler;
use crate::site::start::Launch;
use crate::sys::Env;
use crate::sys::command::Variable;

pub fn of_launch(
    env: &Env,
    runs: &[Run],
    launch: &Launch,
    words: &[OsString],
) -> Result<(), Fault> {
    let run = &runs[0];
    // In a scheduler's job the ranks may run elsewhere, and on CPUs that this process does not have.
    let runs_here = scheduler::grant(env).is_none()
        && run.options.launch.launcher_arg.is_empty()
        && !launch.runs_elsewhere;
    let (mut planned, mut warnings) = (None, Vec::new());
    if runs_here {
        let counts = runs.iter().zip(&launch.component_ranks);
        let ranks: Vec<_> = counts
            .map(|(run, &count)| ComponentRanks { settings: &run.options.settings, count })
            .collect();
        let preview = Preview::of_launch(env, &run.options.settings, Purpose::Look);
        match preview.and_then(|preview| preview.plan(&ranks)) {
            Ok(plan) => (warnings, planned) = (plan.warnings.clone(), Some(plan)),
            Err(fault) if run.options.settings.wait_for_gpu.is_some() => {
                warnings.push(format!("a run on this node could not start now: {fault}"));
            }
            Err(fault) => warnings.push(format!("a run on this node would fail: {fault}")),
        }
    }
    let document = LaunchDryRun::new(launch, words, planned.as_ref(), &warnings);
    output::result(&document, &run.options.common)
}

pub fn of_rank(env: &Env, common: &Common, program: &RankProgram) -> Result<(), Fault> {
    let mut changes: Vec<Variable> = Vec::new();
    for (name, value) in &program.variables {
        if value.is_none() {
            changes.retain(|(earlier, _)| earlier != name);
        }
        if value.is_some() || env.raw(name).is_some() {
            changes.push((name.clone(), value.clone()));
        }
    }
    output::result(&RankDryRun::new(&changes, &program.words, program.log.as_deref()), common)
}
