//! The command's options, and how raw arguments and configuration files become settings.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser};

use super::config;
use super::split::{HELP, Split};
use super::tune::args::TuneArgs;
use super::variables::Assignment;
use crate::driver::CudaVersion;
use crate::fault::{Fault, one_line};
use crate::launch::{LaunchOptions, argv};
use crate::plan::{GpusPerRank, MAX_RANKS};
use crate::rank::{DriverSettings, Identity, Settings};
use crate::units::parse_count;

/// The first argument of a rank that `gpurun -n` started. The rest are encoded, and complete:
/// such a rank reads no configuration file.
pub const LAUNCHED: &str = "--internal=rank";

const USAGE: &str = "gpurun [OPTIONS] -n N [--] PROGRAM [ARG...]    launch N ranks
       srun gpurun [OPTIONS] PROGRAM [ARG...]         wrap a rank (also mpirun, torchrun --no-python)
       gpurun [OPTIONS] PROGRAM [ARG...]              one process
       gpurun COMMAND [OPTIONS]";

/// Give each rank of a job the right GPU and the cores next to it, under any launcher
#[derive(Parser)]
#[command(name = "gpurun", version, override_usage = USAGE, args_override_self = true, allow_negative_numbers = true)]
#[command(args_conflicts_with_subcommands = true, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[command(flatten)]
    options: RunOptions,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    #[command(flatten)]
    Tool(Tool),
    /// Test each rank's GPU, in the place and environment that the rank would have
    #[command(override_usage = "gpurun check [OPTIONS] [PROGRAM]")]
    Check(Box<RunOptions>),
}

/// The commands that are neither a rank nor its launcher.
#[derive(clap::Subcommand)]
pub enum Tool {
    /// Show the node's GPUs, NICs and CPUs, and how they are connected
    Topo(TopoArgs),
    /// Show where N ranks would go on one node, without running anything
    Plan(Box<PlanArgs>),
    /// Show each GPU's memory, utilisation, processes and claims
    Status(StatusArgs),
    /// Find out why CUDA does not work, or why a program or Python will not use it
    #[command(override_usage = "gpurun doctor [OPTIONS] [PROGRAM]")]
    Doctor(DoctorArgs),
    /// Run a command, or set up a shell, with driver libraries that match the kernel module
    #[command(override_usage = "gpurun shim [OPTIONS] [--] [COMMAND [ARG...]]")]
    Shim(ShimArgs),
    /// Merge the recordings of a run with --report, and say what held it back
    #[command(override_usage = "gpurun report [OPTIONS] [DIR|FILE...]")]
    Report(Common),
    /// Run a program under each combination of some settings, and find the fastest
    #[command(override_usage = "gpurun tune [OPTIONS] [--] PROGRAM [ARG...]")]
    Tune(Box<TuneArgs>),
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    pub driver: DriverSettings,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The CUDA version that the code needs, such as 11 or 12.8
    #[arg(long, value_name = "VERSION")]
    pub cuda: Option<CudaVersion>,
    /// How many ranks are to run on this node [default: the Slurm job's]
    #[arg(short, long, value_name = "N", value_parser = |text: &str| parse_count(text, MAX_RANKS))]
    pub ntasks: Option<usize>,
    #[command(flatten)]
    pub driver: DriverSettings,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct ShimArgs {
    /// Print commands for a shell to evaluate
    #[arg(long, value_enum, value_name = "SHELL", num_args = 0..=1, default_missing_value = "auto")]
    pub env: Option<Shell>,
    #[command(flatten)]
    pub driver: DriverSettings,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Shell {
    /// That which started gpurun, else $SHELL
    Auto,
    /// sh, bash, zsh and their kind
    Sh,
    /// csh and tcsh
    Csh,
}

#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct RunOptions {
    #[command(flatten)]
    pub launch: LaunchOptions,
    #[command(flatten)]
    pub settings: Settings,
    /// Set a variable for every rank, and {gpurun:NAME} in the arguments; may be repeated
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Launching")]
    pub set: Vec<Assignment>,
    /// Show what would be run, and run nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Output")]
pub struct Common {
    /// Print the placement
    #[arg(short, long, overrides_with = "quiet")]
    pub verbose: bool,
    /// Print no warnings
    #[arg(short, long, overrides_with = "verbose")]
    pub quiet: bool,
    /// Print JSON in place of tables
    #[arg(long)]
    pub json: bool,
    /// Read options from this TOML file too
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct TopoArgs {
    /// Show a saved node (hwloc XML, nvidia-smi topo -m, TOML; - is stdin)
    #[arg(long, value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// Write the node as a TOML file, for --topology [default: stdout]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", conflicts_with = "gres_conf")]
    pub save: Option<PathBuf>,
    /// Print the node's lines for Slurm's gres.conf
    #[arg(long)]
    pub gres_conf: bool,
    #[command(flatten)]
    pub driver: DriverSettings,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct PlanArgs {
    /// Draw the plan as an SVG picture [default: stdout]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub svg: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchOptions,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub common: Common,
}

/// A program to run, with everything that was said about it.
pub struct Run {
    pub options: RunOptions,
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The options as words, from the files and then the command line, to pass on to the ranks.
    pub words: Vec<OsString>,
    /// Whether the command line itself has an option.
    pub has_flags: bool,
    /// Whether `gpurun -n` started this process.
    pub launched: bool,
    /// Whether this is `gpurun check`, which runs no program.
    pub checks_only: bool,
}

impl Run {
    /// The program's file. Only `gpurun check` may have none.
    pub fn program(&self) -> Result<Option<PathBuf>, Fault> {
        (!self.checks_only || !self.command.is_empty())
            .then(|| crate::launch::locate(&self.command))
            .transpose()
    }
}

pub enum Invocation {
    Help(String),
    Tool(Box<Tool>, Split),
    Launch(Box<Run>),
    Wrap(Box<Run>),
}

/// The options of a run, without the commands.
fn run_definition() -> clap::Command {
    let command =
        clap::Command::new("gpurun").args_override_self(true).allow_negative_numbers(true);
    RunOptions::augment_args(command)
}

fn is_command(word: &str) -> bool {
    <Subcommand as clap::Subcommand>::has_subcommand(word) || word == "help"
}

/// Whether the words are just a program, as in `srun gpurun ./solver`, which needs no parser.
fn is_bare(words: &[OsString]) -> bool {
    words
        .first()
        .map(|word| word.to_string_lossy())
        .is_some_and(|word| !word.starts_with('-') && !is_command(&word))
}

/// Defining every command's options takes longer than all else that a rank does, so it is done
/// only if a word may need them.
fn definition_for(words: &[OsString]) -> clap::Command {
    let mut before_program =
        words.iter().take_while(|word| *word != "--").filter_map(|word| word.to_str());
    if before_program.any(|word| is_command(word) || HELP.contains(&word)) {
        Cli::command()
    } else {
        run_definition()
    }
}

/// Finds the mistakes in a run's options.
pub fn check_run_options(words: impl Iterator<Item = impl Into<OsString>>) -> Result<(), Fault> {
    let parsed = run_definition().no_binary_name(true).try_get_matches_from(words.map(Into::into));
    parsed.map(drop).map_err(|error| Fault::usage(one_line(&error)))
}

pub fn parse(mut words: Vec<OsString>, identity: &Identity) -> Result<Invocation, Fault> {
    let launched = words.first().is_some_and(|word| word == LAUNCHED);
    if launched {
        words = words.into_iter().skip(1).map(argv::decode).collect();
    }
    if is_bare(&words) && !config::exists() {
        let (options, has_flags, checks_only) = (RunOptions::default(), false, false);
        return Ok(Invocation::Wrap(Box::new(Run {
            options,
            command: words,
            words: Vec::new(),
            has_flags,
            launched,
            checks_only,
        })));
    }
    let mut definition = definition_for(&words);
    let mut split = Split::of(words, &definition)?;
    let mut words = if launched || split.asks_for_help() {
        Vec::new()
    } else {
        config::words(&split, &definition)?
    };
    split.configured = Split::of(words.clone(), &definition)?.given;
    words.extend(split.options.iter().cloned());

    let line = ["gpurun".into()]
        .into_iter()
        .chain(split.subcommand.clone().map(OsString::from))
        .chain(words.iter().cloned());
    let cli = match definition
        .try_get_matches_from_mut(line)
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(help) if matches!(help.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) => {
            return Ok(Invocation::Help(help.to_string()));
        }
        Err(error) => return Err(Fault::usage(one_line(&error))),
    };
    let (mut options, checks_only) = match cli.subcommand {
        Some(Subcommand::Tool(tool)) => return Ok(Invocation::Tool(tool.into(), split)),
        Some(Subcommand::Check(options)) => (*options, true),
        None => (cli.options, false),
    };
    let launches = options.launch.launches() && !launched;
    options.settings.check |= checks_only;
    options.settings.report.take_if(|_| checks_only);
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
    let run =
        Box::new(Run { options, checks_only, command: split.command, words, has_flags, launched });
    match count_flag.filter(|_| launches && in_rank) {
        Some(flag) => Err(Fault::usage(format!(
            "{flag} starts a job, and this is already one of {} ranks; drop {flag} or the outer launcher",
            identity.size
        ))),
        // A count in a configuration file is for when there is no launcher.
        None if launches && !in_rank => Ok(Invocation::Launch(run)),
        None => Ok(Invocation::Wrap(run)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_definition_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_run_without_options_has_the_parsers_defaults() {
        let matches = run_definition().get_matches_from(["gpurun"]);
        assert_eq!(RunOptions::from_arg_matches(&matches).unwrap(), RunOptions::default());
    }
}
