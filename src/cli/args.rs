//! The commands, and the options that only one of them has. The comments are the help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};

use super::farm::args::FarmArgs;
use super::split::FARM_ALIAS;
use super::tune::args::TuneArgs;
use crate::gpu::nvidia::CudaVersion;
use crate::options::parse::count_or;
use crate::options::{Common, DriverSettings, LaunchOptions, RunOptions, Settings};
use crate::plan::MAX_RANKS;
use crate::units::parse_time;

const USAGE: &str = "gpurun [OPTIONS] -n N [--] PROGRAM [ARG...]    launch N ranks
       srun gpurun [OPTIONS] PROGRAM [ARG...]         wrap a rank (also mpirun, torchrun --no-python)
       gpurun [OPTIONS] PROGRAM [ARG...]              one process
       gpurun COMMAND [OPTIONS]";

const FARM_USAGE: &str =
    "gpurun farm [OPTIONS] FILE    one shell line per task; - is standard input
       gpurun farm [OPTIONS] --vary NAME=A,B [--] PROGRAM [ARG...]";

const REPORT_USAGE: &str = "gpurun report [OPTIONS] [DIR|FILE...]    read recordings
       gpurun report [OPTIONS] --pid PID        watch a process and its children
       gpurun report [OPTIONS] --job ID         watch a Slurm job on all its nodes";

const UNDO_HELP: &str = "\
Each option of a run can also be set in a configuration file. To undo one, put no- before its name, as in \
--no-nic, --no-mps or --no-launcher-arg. --no-config reads no file.";

/// Give each rank of a job the right GPU and the cores next to it, under any launcher
#[derive(Parser)]
#[command(name = "gpurun", version, override_usage = USAGE, args_override_self = true, allow_negative_numbers = true)]
#[command(args_conflicts_with_subcommands = true, max_term_width = 100, after_help = UNDO_HELP)]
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
    /// Run a small compute test on each rank's GPU, placed as in a real run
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
    /// Show each GPU's free memory and load, the jobs that use it, and the jobs that wait
    Status(StatusArgs),
    /// Find out why the GPUs do not work, or why a program or Python will not use them
    #[command(override_usage = "gpurun doctor [OPTIONS] [PROGRAM]")]
    Doctor(DoctorArgs),
    /// Run a command, or set up a shell, with driver libraries that match the kernel module
    #[command(override_usage = "gpurun shim [OPTIONS] [--] [COMMAND [ARG...]]")]
    Shim(ShimArgs),
    /// Show what slowed down a run that was recorded with --report, or watch a job that is running
    #[command(override_usage = REPORT_USAGE)]
    Report(ReportArgs),
    /// Try a program with several settings, and find the fastest
    #[command(override_usage = "gpurun tune [OPTIONS] [--] PROGRAM [ARG...]")]
    Tune(Box<TuneArgs>),
    /// Run many tasks over the GPUs, each with its own log. The options of a run apply to each task
    #[command(override_usage = FARM_USAGE, alias = FARM_ALIAS)]
    Farm(Box<FarmArgs>),
}

#[derive(Args)]
pub struct StatusArgs {
    /// Keep the view up to date, with a reading every TIME [default: 1s]
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "1s", value_parser = parse_time)]
    pub watch: Option<Duration>,
    #[command(flatten)]
    pub driver: DriverSettings,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct ReportArgs {
    /// Watch this process and its children: a launcher, a script or a rank. Several may be named
    #[arg(long, value_name = "PID", conflicts_with = "job")]
    pub pid: Vec<String>,
    /// Watch this Slurm job on all its nodes, or one step of it, such as 1234.0
    #[arg(long, value_name = "ID")]
    pub job: Option<String>,
    /// How long to watch [default: 30s]
    #[arg(long = "for", value_name = "TIME", value_parser = time_above_zero)]
    pub time: Option<Duration>,
    /// The folder for the files of a watch [default: gpurun-report-pid-PID or gpurun-report-job-ID]
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub driver: DriverSettings,
    #[command(flatten)]
    pub common: Common,
}

fn time_above_zero(text: &str) -> Result<Duration, String> {
    match parse_time(text) {
        Ok(Duration::ZERO) => {
            Err(format!("'{text}' is no time at all; a verdict needs 3s or more"))
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The CUDA version that the code needs, such as 11 or 12.8
    #[arg(long, value_name = "VERSION")]
    pub cuda: Option<CudaVersion>,
    /// How many ranks are to run on this node [default: the Slurm job's]
    #[arg(short, long, value_name = "N", value_parser = |text: &str| count_or(text, MAX_RANKS, ""))]
    pub ntasks: Option<usize>,
    /// How many GPUs a launcher such as torchrun is to get [default: all]
    #[arg(short, long, value_name = "K", value_parser = |text: &str| count_or(text, MAX_RANKS, ""))]
    pub gpus_per_rank: Option<usize>,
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
    /// The shell that started gpurun, or else $SHELL
    Auto,
    /// sh, bash, zsh and similar shells
    Sh,
    /// csh and tcsh
    Csh,
}

#[derive(Args)]
pub struct TopoArgs {
    /// Show a saved node: hwloc's or NCCL's XML, the output of nvidia-smi topo -m or
    /// rocm-smi --showtopo, or TOML; - is standard input
    #[arg(long, value_name = "FILE")]
    pub topology: Option<PathBuf>,
    /// Write the node as a TOML file, for --topology. Without FILE, print it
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
    /// Draw the plan as an SVG picture. Without FILE, print it
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub svg: Option<PathBuf>,
    #[command(flatten)]
    pub launch: LaunchOptions,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub common: Common,
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use super::*;
    use crate::cli::flags::run_definition;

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
