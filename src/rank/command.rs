//! A rank that the command wraps: be placed, test the GPU, and become the program.

use super::check;
use super::environment::ProgramEnvironment;
use super::life_cycle::{Placed, fail_alone, place};
use super::placeholders::Placeholders;
use super::program::{self, RankProgram};
use super::supervise::{self, Supervised};
use crate::container;
use crate::fault::Fault;
use crate::launch::FoundProgram;
use crate::leader::{Notice, Notify};
use crate::options::variables::SetVariable;
use crate::options::{RunOptions, Settings};
use crate::programs::{Mentions, Workers, workers};
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::{Job, torch};
use crate::sys::command::Variable;
use crate::sys::signals::Signals;
use crate::sys::{reason, stable_hash};

/// What the user has asked of one rank.
pub struct RankCommand<'a> {
    /// The options.
    pub options: &'a RunOptions,
    /// The program, or why it cannot run. `gpurun check` may have none.
    pub program: Result<Option<FoundProgram>, Fault>,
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
    WouldRun(RankProgram),
    /// It stayed as the program's parent, and the program has ended.
    Supervised(Supervised),
}

/// Usually this does not return, since the process becomes the program. A fault has been told to
/// the user by the time that it is returned.
pub fn run(job: &Job, command: &RankCommand, notify: Notify) -> Result<Outcome, Fault> {
    let (options, settings) = (command.options, &command.options.settings);
    let early_values = Placeholders::before_placement(&job.identity, &options.set);
    let mentions = match &command.program {
        Ok(Some(found)) => mentions(job, options, found),
        _ => Mentions::default(),
    };
    let words: Vec<_> = job.command.iter().map(|word| early_values.fill(word)).collect();
    let environment = ProgramEnvironment {
        env: &job.env,
        workers: Workers::of(&words, &mentions),
        command: mentions,
        set: options.set.iter().map(|set| set.name.as_str()).collect(),
        set_later: &early_values.waiting,
        placeholders: program::placeholders_used(job, options),
        unset: &options.unset,
    };
    // A gpurun in a shell that gpurun started is a new job, inside what it inherited.
    let may_inherit = job.identity.launcher.is_some() && !command.checks_only;
    let outer = if may_inherit { Placed::by_outer_gpurun(&job.env, &job.identity) } else { None };
    let Placed { placement, mut sidecars, is_inherited } = match outer {
        Some(placed) => placed,
        None => place(job, describe(job, command, &environment, &early_values), notify)?,
    };
    if is_inherited {
        environment.check_unset(&placement).map_err(|fault| fail_alone(job, fault, notify))?;
    }
    if is_inherited && command.has_flags && job.identity.local_rank == 0 {
        notify(Notice::Warning(
            "an outer gpurun has placed this rank already; give the options to that one",
        ));
    }
    // Only a rank that has sent no request can get here without its program.
    let found = command.program.clone().map_err(|fault| fail_alone(job, fault, notify))?;
    let file = found.map(|program| program.path);

    if settings.check && !job.preview && !is_inherited {
        let records = check::test(job, &placement, settings, file.as_deref());
        if command.checks_only && job.launched {
            notify(Notice::Tested(&records));
        } else {
            let aborts = !command.checks_only;
            check::gather_results(job, &placement, settings, records, aborts, notify)?;
        }
    }
    let file = match file {
        Some(file) if !command.checks_only => file,
        _ => {
            supervise::wait_for_sidecars(&mut sidecars, &Signals::hold());
            return Ok(Outcome::Checked);
        }
    };

    let values = if environment.placeholders.is_empty() {
        &early_values
    } else {
        &Placeholders::of(&job.identity, &placement, &options.set)
    };
    let program = prepare(job, options, &environment, values, &placement, is_inherited, notify)
        .map_err(|fault| fail_alone(job, fault, notify))?;
    if job.preview {
        return Ok(Outcome::WouldRun(program));
    }
    program::first_executable(job, options, &file)
        .and_then(|executable| program.start(job, options, &executable, sidecars))
        .map(Outcome::Supervised)
        .map_err(|fault| fail_alone(job, fault, notify))
}

/// The words of the rank's tools, its command, and the scripts that it runs.
fn mentions(job: &Job, options: &RunOptions, found: &FoundProgram) -> Mentions {
    let of_command = if found.is_compiled {
        Mentions::of_compiled(&job.env, &found.path, &job.command)
    } else {
        Mentions::of(&job.env, &found.path, &job.command)
    };
    of_command.behind(program::tool_words(options, &job.identity))
}

/// The rank's command and its variables, given its placement.
fn prepare(
    job: &Job,
    options: &RunOptions,
    environment: &ProgramEnvironment,
    values: &Placeholders,
    placement: &RankPlacement,
    is_inherited: bool,
    notify: Notify,
) -> Result<RankProgram, Fault> {
    let mut variables: Vec<Variable> = values.variables.iter().map(SetVariable::variable).collect();
    variables.extend(if is_inherited {
        environment.removals(placement)
    } else {
        let of_torch = if options.settings.torch {
            torch::variables(job, &environment.set, placement.port)?
        } else {
            Vec::new()
        };
        environment.variables(&job.identity, placement, &options.settings, &variables, of_torch)
    });
    let passage = environment.container_passage(&variables, placement);
    variables.extend(passage.variables);
    if job.identity.local_rank == 0 {
        let empty = values.about_empty(&environment.placeholders, placement);
        empty.iter().chain(&passage.warnings).for_each(|warning| notify(Notice::Warning(warning)));
    }
    let words = match &environment.workers {
        Some(launcher) => {
            workers::adjusted(&job.command, launcher, placement.gpus.len()).map_err(|error| {
                Fault::failed(format!(
                    "no port can be opened for {} ({})",
                    launcher.launcher,
                    reason(&error)
                ))
            })?
        }
        None => job.command.clone(),
    };
    Ok(RankProgram::new(job, options, &words, values, variables))
}

/// Ends a job whose arguments are wrong, with one message per node.
pub fn fail_together(job: &Job, fault: Fault, notify: Notify) -> Fault {
    let request = RankRequest::new(&job.env, &job.identity, &Settings::default());
    let request = RankRequest { fault: Some(fault.clone()), ..request };
    place(job, request, notify).err().unwrap_or(fault)
}

fn describe(
    job: &Job,
    command: &RankCommand,
    environment: &ProgramEnvironment,
    values: &Placeholders,
) -> RankRequest {
    let options = command.options;
    let mut request = RankRequest::new(&job.env, &job.identity, &options.settings);
    environment.inform(&mut request, &job.identity);
    request.component = component(job, &options.settings);
    request.warnings.extend(command.warning.cloned());
    request.warnings.extend(torch::about_single_rank(&job.identity, &options.settings));
    request.warnings.extend(container::about_lost_launcher(&job.env, &job.identity));
    match &command.program {
        Ok(Some(FoundProgram { path: file, .. })) if !command.checks_only => {
            request.program = Some(file.into());
            let executable = program::first_executable(job, options, file);
            let ready = executable.and_then(|_| program::try_log(job, options, values));
            request.fault = ready.err().or(request.fault);
            let used = &environment.placeholders;
            request.warnings.extend(values.about_unknown(used));
            request.warnings.extend(super::workers::about_placeholders(&request, used));
            request.warnings.extend(program::about_options(options, &job.identity));
        }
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
