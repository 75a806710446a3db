//! The commands and their options. The comments are the help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser};

use super::tune::args::TuneArgs;
use crate::fault::{Fault, one_line};
use crate::gpu::nvidia::CudaVersion;
use crate::options::variables::{SetVariable, parse_name};
use crate::options::{DriverSettings, LaunchOptions, Settings};
use crate::plan::MAX_RANKS;
use crate::units::parse_count;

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
    pub subcommand: Option<Subcommand>,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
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
    #[arg(long, value_enum, ignore_case = true, value_name = "SHELL", num_args = 0..=1, default_missing_value = "auto")]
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
    pub set: Vec<SetVariable>,
    /// Keep a variable from the program, also one that gpurun would set; may be repeated
    #[arg(long, value_name = "NAME", value_parser = parse_name, help_heading = "Launching")]
    pub unset: Vec<String>,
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

/// The options of a run, without the commands.
pub fn run_definition() -> clap::Command {
    let command =
        clap::Command::new("gpurun").args_override_self(true).allow_negative_numbers(true);
    RunOptions::augment_args(command)
}

/// Finds the mistakes in a run's options.
pub fn check_run_options(words: impl Iterator<Item = impl Into<OsString>>) -> Result<(), Fault> {
    let parsed = run_definition().no_binary_name(true).try_get_matches_from(words.map(Into::into));
    parsed.map(drop).map_err(|error| Fault::usage(one_line(&error)))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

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
