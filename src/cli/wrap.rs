//! `gpurun PROGRAM`, alone or under a launcher: this process is one rank.

use super::invocation::Run;
use super::reporter::Reporter;
use super::{dry_run, report};
use crate::container;
use crate::fault::{Fault, FaultKind};
use crate::leader::Notice;
use crate::rank::{self, Outcome, RankCommand};
use crate::sample::SAMPLER;
use crate::site::{Identity, Job};
use crate::sys::command::quote;
use crate::sys::{Env, reason, signals};

/// Returns the exit status, unless the process becomes the program.
pub fn run(env: &Env, identity: &Identity, run: &Run) -> u8 {
    let options = &run.options;
    let identity = &container::true_identity(env, identity);
    // SAFETY: the command has started no thread yet.
    let env = unsafe { rank::restore_environment(env, identity, run.launched, &options.set) };
    let reporter = Reporter::new(identity, run);
    let program = run.program(&env);
    if let Some(mistake) = program.as_ref().err().and_then(|fault| run.non_run(fault)) {
        reporter.notify(Notice::Failed(&mistake));
        return mistake.kind as u8;
    }
    let job = Job {
        launched: run.launched,
        preview: options.dry_run,
        command: run.command.clone(),
        ..Job::new(&env, identity)
    };
    let command = RankCommand {
        options,
        program,
        checks_only: run.checks_only,
        has_flags: run.has_flags,
        warning: run.warning.as_ref(),
    };
    let outcome = rank::run(&job, &command, &mut |notice| reporter.notify(notice));
    match outcome.and_then(|outcome| conclude(&env, run, &reporter, outcome)) {
        Ok(_) if reporter.has_lost_result() => FaultKind::Failed as u8,
        Ok(status) => status,
        Err(fault) if fault.kind == FaultKind::Failed && run.checks_only => 1,
        Err(fault) => fault.kind as u8,
    }
}

/// Shows what is left to show when a rank has not become its program.
#[cold]
fn conclude(env: &Env, run: &Run, reporter: &Reporter, outcome: Outcome) -> Result<u8, Fault> {
    match outcome {
        Outcome::Checked => Ok(0),
        Outcome::WouldRun(program) => {
            dry_run::of_rank(env, &run.options.common, &program)
                .inspect_err(|fault| reporter.notify(Notice::Failed(fault)))?;
            Ok(0)
        }
        Outcome::Supervised(ended) => {
            for sampler in ended.sidecars.iter().filter(|sidecar| sidecar.spec.role == SAMPLER) {
                report::conclude(sampler, &run.options.common, ended.signals.as_ref());
            }
            if let Some(error) = &ended.output_loss {
                let target = run.options.log.as_ref().map_or("its destination".into(), quote);
                let cause = reason(error);
                let fault = Fault::failed(format!(
                    "some of the program's output could not be written to {target} ({cause})"
                ));
                reporter.notify(Notice::Failed(&fault));
                if ended.status.success() {
                    return Err(fault);
                }
            }
            Ok(signals::end_like(ended.status))
        }
    }
}

/// Ends a job whose arguments are wrong. Every rank has the same mistake, and one per node says so.
#[cold]
pub fn fail_together(env: &Env, identity: &Identity, fault: Fault) -> u8 {
    let (job, reporter) = (Job::new(env, identity), Reporter::plain(identity));
    rank::fail_together(&job, fault, &mut |notice| reporter.notify(notice)).kind as u8
}
