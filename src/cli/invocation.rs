//! How raw arguments and configuration files become something to do.

use std::ffi::OsString;
use std::rc::Rc;

use clap::CommandFactory;

use super::args::{Cli, PlanArgs, Subcommand, Tool};
use super::config::Configuration;
use super::configured::ConfiguredOptions;
use super::definition::Definition;
use super::parser::{self, Parsed};
use super::show_config::SettingsInForce;
use super::split::{FARM_ALIAS, Given, HELP, SEPARATOR, Split, long_name};
use super::{components, config, foreign, sections};
use crate::fault::{Fault, FaultKind};
use crate::launch::{FoundProgram, argv, find_program, segments};
use crate::options::RunOptions;
use crate::plan::GpusPerRank;
use crate::site::Identity;
use crate::sys::Env;

/// The first argument of a rank that `gpurun -n` started. The rest are encoded, and complete:
/// such a rank reads no configuration file.
pub const LAUNCHED: &str = "--internal=rank";

/// A program to run, with everything that was said about it.
#[derive(Default)]
pub struct Run {
    pub options: RunOptions,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The options, one word each, from the files and then the command line, to pass on to the ranks.
    pub words: Vec<OsString>,
    /// Those of the options that are from a file.
    pub configured: ConfiguredOptions,
    /// Whether the command line itself has an option.
    pub has_flags: bool,
    /// Whether `gpurun -n` started this process.
    pub launched: bool,
    /// Whether this is `gpurun check`, which runs no program.
    pub checks_only: bool,
    /// See [`Split::before_program`].
    before_program: Option<String>,
    /// A doubt about how the command line was meant.
    pub warning: Option<String>,
}

impl Run {
    /// The mistake, if this is no run at all: it has no program, or a misspelt command in its place.
    #[cold]
    pub fn non_run(&self, fault: &Fault) -> Option<Fault> {
        let Some(name) = self.command.first() else { return Some(fault.clone()) };
        let definition = Cli::command();
        let meant = foreign::nearest_command(name.to_str()?, &definition)?;
        let message = format!("{fault}; did you mean gpurun {meant}?");
        (fault.kind == FaultKind::NotFound).then(|| Fault::new(fault.kind, message))
    }

    /// The program. Only `gpurun check` may have none.
    pub fn program(&self, env: &Env) -> Result<Option<FoundProgram>, Fault> {
        if self.checks_only && self.command.is_empty() {
            return Ok(None);
        }
        find_program(env, &self.command).map(Some).map_err(|fault| match &self.before_program {
            Some(name) if fault.kind == FaultKind::NotFound => {
                let fix = format!("a value for --{name} is written --{name}=VALUE");
                Fault::new(fault.kind, format!("{fault}; {fix}"))
            }
            _ => fault,
        })
    }
}

pub enum Invocation {
    Help(String),
    ShowConfig(SettingsInForce),
    Tool(Box<Tool>, Box<Split>, Rc<Configuration>),
    /// A run for each component.
    Launch(Vec<Run>),
    /// `gpurun plan` for a job with several components.
    CoupledPlan(Vec<PlanArgs>),
    Wrap(Box<Run>),
}

/// A fault in the arguments or the configuration.
pub enum Mistake {
    /// In those of a run or a check. The job cannot go on without this rank.
    InJob(Fault),
    /// In those of any other command, which concerns only its caller.
    InTool(Fault),
}

fn is_command(word: &str) -> bool {
    <Subcommand as clap::Subcommand>::has_subcommand(word) || ["help", FARM_ALIAS].contains(&word)
}

/// Whether the words are just a program, as in `srun gpurun ./solver`, which needs no parser.
fn is_bare(words: &[OsString]) -> bool {
    words
        .first()
        .map(|word| word.to_string_lossy())
        .is_some_and(|word| !word.starts_with('-') && !is_command(&word))
}

/// The rank of a `gpurun -n 40 ./solver`, whose options need neither splitting nor layering.
fn plainly_launched(words: &[OsString]) -> Option<Run> {
    let is_plain = |word: &&OsString| matches!(long_name(word), Some("ntasks" | "mpi"));
    let (plain, rest) = words.split_at(words.iter().take_while(is_plain).count());
    let (_, command) = rest.split_first().filter(|(next, _)| *next == "--")?;
    Some(Run {
        options: parser::options_of_run(plain)?,
        command: command.to_vec(),
        words: plain.to_vec(),
        has_flags: !plain.is_empty(),
        launched: true,
        ..Run::default()
    })
}

/// Whether some word may ask for a command or for help.
fn may_be_more_than_a_run(words: &[OsString]) -> bool {
    let mut before_program =
        words.iter().take_while(|word| *word != "--").filter_map(|word| word.to_str());
    before_program.any(|word| is_command(word) || HELP.contains(&word))
}

pub fn parse(
    env: &Env,
    mut words: Vec<OsString>,
    identity: &Identity,
) -> Result<Invocation, Mistake> {
    let launched = words.first().is_some_and(|word| word == LAUNCHED);
    let mut configured = ConfiguredOptions::default();
    if launched {
        words = segments::of_rank(&words[1..], identity.rank)
            .iter()
            .cloned()
            .map(argv::decode)
            .collect();
        configured = ConfiguredOptions::take(&mut words);
        sections::resolve(env, &mut words).map_err(Mistake::InJob)?;
        if let Some(run) = plainly_launched(&words) {
            return Ok(Invocation::Wrap(Box::new(Run { configured, ..run })));
        }
    }
    // A rank is one component already, so a `:` can only be its program's.
    let may_be_coupled =
        !launched && identity.size == 1 && words.iter().any(|word| word == SEPARATOR);
    if is_bare(&words) && !may_be_coupled && !config::exists(env) {
        return Ok(Invocation::Wrap(Box::new(Run { command: words, launched, ..Run::default() })));
    }
    let commands = may_be_more_than_a_run(&words).then(Cli::command);
    let definition = commands.as_ref().map_or(Definition::Run, Definition::Of);
    let split = Split::of(env, &words, definition);
    let blame = if split.is_job() { Mistake::InJob } else { Mistake::InTool };
    if may_be_coupled {
        return interpret_components(env, split, definition, identity).map_err(blame);
    }
    let mut invocation =
        interpret_alone(env, split, definition, launched, identity).map_err(blame)?;
    if let (true, Invocation::Wrap(run)) = (launched, &mut invocation) {
        run.configured = configured;
    }
    Ok(invocation)
}

#[cold]
fn interpret_components(
    env: &Env,
    split: Split,
    top: Definition,
    identity: &Identity,
) -> Result<Invocation, Fault> {
    let takes_components =
        matches!(split.subcommand.as_deref(), None | Some("check" | "plan" | "tune" | "farm"));
    if !takes_components || split.asks_for_help() {
        return interpret_alone(env, split, top, false, identity);
    }
    let definition = split.definition_in(top);
    let mut parts = components::of(env, split, definition)?;
    if parts.len() == 1 {
        return interpret_alone(env, parts.remove(0), top, false, identity);
    }
    let configuration = Rc::new(Configuration::read(env, &parts[0])?);
    let (mut runs, mut plans, mut shown) = (Vec::new(), Vec::new(), Vec::new());
    for part in parts {
        match interpret(&configuration, part, top, false, identity)? {
            Invocation::Launch(run) => runs.extend(run),
            Invocation::ShowConfig(settings) => shown.push(settings),
            Invocation::Tool(tool, split, _) => match *tool {
                Tool::Plan(args) => plans.push(*args),
                _ => {
                    return Err(Fault::usage(format!(
                        "{} runs one program, and a : starts another; put -- before the program if the : is one of its arguments",
                        split.subcommand.unwrap_or_default()
                    )));
                }
            },
            other => return Ok(other),
        }
    }
    if let Some(settings) = shown.into_iter().reduce(SettingsInForce::join) {
        return Ok(Invocation::ShowConfig(settings));
    }
    Ok(if plans.is_empty() { Invocation::Launch(runs) } else { Invocation::CoupledPlan(plans) })
}

/// For a command line that is one component.
fn interpret_alone(
    env: &Env,
    mut split: Split,
    definition: Definition,
    launched: bool,
    identity: &Identity,
) -> Result<Invocation, Fault> {
    if let Some(mistake) = split.mistake.take() {
        return Err(mistake);
    }
    let configuration = if launched || split.asks_for_help() {
        Configuration::default()
    } else {
        Configuration::read(env, &split)?
    };
    interpret(&Rc::new(configuration), split, definition, launched, identity)
}

fn interpret(
    configuration: &Rc<Configuration>,
    mut split: Split,
    definition: Definition,
    launched: bool,
    identity: &Identity,
) -> Result<Invocation, Fault> {
    let mut in_force = configuration.in_force(&split, split.definition_in(definition))?;
    split.configured = config::from_files(&in_force);
    let mut words: Vec<OsString> = split.configured.iter().map(Given::word).collect();
    words.extend(split.options_in_force());

    let cli = match parser::parse(split.subcommand.as_deref(), &words)? {
        Parsed::Options(cli) => *cli,
        Parsed::Help(text) => return Ok(Invocation::Help(text)),
    };
    if in_force.has("show-config") {
        if identity.size > 1 && !matches!(cli.subcommand, Some(Subcommand::Tool(_))) {
            // The launcher has counted the ranks.
            in_force.0.retain(|entry| !(entry.spec.counts_ranks && entry.origin.is_some()));
        }
        let command = split.definition_in(definition);
        return Ok(Invocation::ShowConfig(SettingsInForce::new(configuration, command, in_force)));
    }
    let (mut options, checks_only) = match cli.subcommand {
        Some(Subcommand::Tool(tool)) => {
            return Ok(Invocation::Tool(tool.into(), split.into(), configuration.clone()));
        }
        Some(Subcommand::Check(options)) => (*options, true),
        None => (cli.options, false),
    };
    keep_last_of_set_and_unset(&mut options, &split);
    let launches = options.launch.launches() && !launched;
    let names_hosts = split.given.iter().any(|given| matches!(&*given.name, "host" | "hostfile"));
    if names_hosts && !launches && !launched {
        return Err(Fault::usage(
            "--host and --hostfile need a number of ranks; add -n auto or -n N",
        ));
    }
    if split.given.iter().filter(|given| given.name == "host").count() > 1 && !launched {
        return Err(Fault::usage(
            "--host is given twice; join the hosts with commas, as in --host n1,n2",
        ));
    }
    options.settings.check |= checks_only;
    if checks_only {
        options.settings.report = None;
    }
    if checks_only && !launches && identity.launcher.is_none() {
        options.settings.gpus_per_rank.get_or_insert(GpusPerRank::Auto);
    }
    if options.settings.check && options.settings.topology.is_some() {
        return Err(Fault::usage(
            "a rehearsal on a saved node has no GPU to check; drop --topology",
        ));
    }
    let (in_rank, count_flag, has_flags) =
        (identity.size > 1, split.count_option(), !split.options.is_empty());
    if launches
        && !in_rank
        && let Some(layers) = sections::for_ranks(configuration, &split)?
    {
        words.splice(..split.configured.len(), layers);
    }
    let configured = ConfiguredOptions::of(configuration, &split);
    let Split { command, before_program, warning, shadowed, .. } = split;
    // Under a launcher, nobody means the command.
    let warning = if identity.launcher.is_none() { warning.or(shadowed) } else { warning };
    let run = Box::new(Run {
        options,
        checks_only,
        command,
        words,
        configured,
        has_flags,
        launched,
        before_program,
        warning,
    });
    match count_flag {
        Some(flag) if launches && in_rank => Err(Fault::usage(format!(
            "{flag} starts a job, and this is already one of {} ranks; drop {flag} or the outer launcher",
            identity.size
        ))),
        // A count in a configuration file is for when there is no launcher.
        _ if launches && !in_rank => Ok(Invocation::Launch(vec![*run])),
        _ => Ok(Invocation::Wrap(run)),
    }
}

/// Of a `--set` and an `--unset` for one variable the later counts, as with any other option.
fn keep_last_of_set_and_unset(options: &mut RunOptions, split: &Split) {
    let is_set_last = |variable: &str| {
        let mut latest_first = split.configured.iter().chain(&split.given).rev();
        latest_first.find_map(|Given { name: option, value }| {
            let name = value.as_ref()?.to_str()?.split('=').next()?;
            (matches!(option.as_str(), "set" | "unset") && name == variable)
                .then(|| option == "set")
        })
    };
    options.set.retain(|set| is_set_last(&set.name) != Some(false));
    options.unset.retain(|name| is_set_last(name) != Some(true));
}
