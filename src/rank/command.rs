//! A rank that the command wraps: be placed, test the GPU, and become the program.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::check;
use super::environment::ProgramEnvironment;
use super::life_cycle::{Placed, fail_alone, place};
use super::supervise::{self, Supervised};
use crate::fault::Fault;
use crate::launch;
use crate::leader::{Notice, Notify};
use crate::options::Settings;
use crate::options::variables::{SetVariable, substitute};
use crate::programs::Mentions;
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;
use crate::sys::command::{self, Variable};
use crate::sys::sidecar::Sidecar;
use crate::sys::signals::Signals;
use crate::sys::stable_hash;

/// What the user has asked of one rank.
pub struct RankCommand<'a> {
    /// The options that shape the placement.
    pub settings: &'a Settings,
    /// `--set`.
    pub set: &'a [SetVariable],
    /// `--unset`.
    pub unset: &'a [String],
    /// The program's file, or why it cannot run. `gpurun check` may have none.
    pub program: Result<Option<PathBuf>, Fault>,
    /// Whether this is `gpurun check`, which runs no program.
    pub checks_only: bool,
    /// Whether the command line itself has an option.
    pub has_flags: bool,
    /// A doubt about how the command line was meant.
    pub warning: Option<&'a String>,
}

/// How a rank ends that has not become its program.
pub enum Outcome {
    /// It had only to test its GPUs, and they have passed.
    Checked,
    /// This is what a dry run would have started.
    WouldRun { variables: Vec<Variable>, words: Vec<OsString> },
    /// It stayed as the program's parent, and the program has ended.
    Supervised(Supervised),
}

/// Usually this does not return, since the process becomes the program. A fault has been told to
/// the user by the time that it is returned.
pub fn run(job: &Job, command: &RankCommand, notify: Notify) -> Result<Outcome, Fault> {
    let environment = ProgramEnvironment {
        env: &job.env,
        command: match &command.program {
            Ok(Some(program)) => Mentions::of(&job.env, program, &job.command),
            _ => Mentions::default(),
        },
        set: command.set.iter().map(|set| set.name.as_str()).collect(),
        unset: command.unset,
    };
    // A gpurun in a shell that gpurun started is a new job, inside what it inherited.
    let may_inherit = job.identity.launcher.is_some() && !command.checks_only;
    let outer = if may_inherit { Placed::by_outer_gpurun(&job.env, &job.identity) } else { None };
    let Placed { placement, mut sidecars, is_inherited } = match outer {
        Some(placed) => placed,
        None => place(job, describe(job, command, &environment), notify)?,
    };
    if is_inherited && command.has_flags && job.identity.local_rank == 0 {
        notify(Notice::Warning(
            "an outer gpurun has placed this rank already; give the options to that one",
        ));
    }
    // Only a rank that has sent no request can get here without its program.
    let program = command.program.clone().map_err(|fault| fail_alone(job, fault, notify))?;

    if command.settings.check && !job.preview && !is_inherited {
        let records = check::test(job, &placement, command.settings, program.as_deref());
        if command.checks_only && job.launched {
            notify(Notice::Tested(&records));
        } else {
            let aborts = !command.checks_only;
            check::gather_results(job, &placement, command.settings, records, aborts, notify)?;
        }
    }
    let program = match program {
        Some(program) if !command.checks_only => program,
        _ => {
            supervise::wait_for_sidecars(&mut sidecars, &Signals::hold());
            return Ok(Outcome::Checked);
        }
    };

    let variables = if is_inherited {
        environment.removals(&placement)
    } else {
        environment.variables(job, &placement, command.settings)
    };
    let words = with_placeholders_filled(&job.command, command.set, &placement);
    if job.preview {
        return Ok(Outcome::WouldRun { variables, words });
    }
    become_program(job, &program, &words, &variables, sidecars)
        .map(Outcome::Supervised)
        .map_err(|error| fail_alone(job, launch::exec_fault(&words[0], &error), notify))
}

/// Ends a job whose arguments are wrong, with one message per node.
pub fn fail_together(job: &Job, fault: Fault, notify: Notify) -> Fault {
    let request = RankRequest::new(&job.env, &job.identity, &Settings::default());
    let request = RankRequest { fault: Some(fault.clone()), ..request };
    place(job, request, notify).err().unwrap_or(fault)
}

fn describe(job: &Job, command: &RankCommand, environment: &ProgramEnvironment) -> RankRequest {
    let mut request = RankRequest::new(&job.env, &job.identity, command.settings);
    environment.inform(&mut request);
    request.component = component(job, command.settings);
    request.warnings.extend(command.warning.cloned());
    match &command.program {
        Ok(Some(program)) if !command.checks_only => request.program = Some(program.into()),
        Ok(_) => {}
        Err(fault) => request.fault = Some(fault.clone()),
    }
    request
}

/// Ranks are of one component if they run the same command, with the same `-c`, `-g` and `--gpu-mem`.
fn component(job: &Job, settings: &Settings) -> u64 {
    let identity = (&job.command, settings.cores, settings.gpus_per_rank, settings.gpu_mem);
    stable_hash(format!("{identity:?}").as_bytes())
}

fn with_placeholders_filled(
    words: &[OsString],
    set: &[SetVariable],
    placement: &RankPlacement,
) -> Vec<OsString> {
    let device = SetVariable { name: "device".into(), value: placement.device().to_string() };
    let values = [set, &[device]].concat();
    let arguments = words[1..].iter().map(|word| substitute(word, &values));
    words[..1].iter().cloned().chain(arguments).collect()
}

/// Returns only if the program cannot be started, or if this rank has to stay as its parent.
fn become_program(
    job: &Job,
    program: &Path,
    words: &[OsString],
    variables: &[Variable],
    sidecars: Vec<Sidecar>,
) -> std::io::Result<Supervised> {
    let mut process = Command::new(program);
    command::set_variables(process.arg0(&words[0]).args(&words[1..]), variables);
    if supervise::is_needed(job, &sidecars) {
        return supervise::run(job, &mut process, sidecars);
    }
    Err(command::exec(&mut process))
}
