//! The options of `gpurun tune`: its own, and those of a run, of which some take lists here.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Args, Command, FromArgMatches, value_parser};

use crate::cli::flags;
use crate::options::parse::{ValueError, count_or};
use crate::options::variables::SetVariable;
use crate::options::{Common, InTune, OptionSpec, RunOptions};
use crate::tune::FigurePattern;
use crate::units::parse_time;

#[derive(Args)]
#[command(next_help_heading = "Tuning")]
pub struct TuneArgs {
    /// Try each value in the variable NAME, and in place of {gpurun:NAME} in the program's arguments. May be repeated
    #[arg(long, value_name = "NAME=A,B,...")]
    pub vary: Vec<SetVariable>,
    /// Add a run with no GPU, to show whether the GPU helps at all
    #[arg(long)]
    pub with_cpu: bool,
    /// Judge runs by the last number in their output that this pattern matches, where higher is better. For example: 'Performance: +([0-9.]+)'
    #[arg(long, value_name = "REGEX", conflicts_with = "minimize", allow_hyphen_values = true)]
    pub maximize: Option<FigurePattern>,
    /// The same, where lower is better. Without either option, the wall time counts
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub minimize: Option<FigurePattern>,
    /// How many times to measure each setting
    #[arg(long, value_name = "N", default_value = "3", value_parser = |text: &str| count_or(text, 1000, ""))]
    pub repeats: usize,
    /// How many times to run each setting first, without measuring it
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(..=100))]
    pub warmup: u8,
    /// End a run after this long, and count it as failed
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time_above_zero)]
    pub timeout: Duration,
    /// Stop tuning after this long, and show the results so far
    #[arg(long, value_name = "TIME", value_parser = time_above_zero)]
    pub budget: Option<Duration>,
    /// A new folder for the results and each run's output [default: gpurun-tune]
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    _passed_on: PassedOn,
    /// Show each setting's command, and run nothing
    #[arg(long, help_heading = "Output")]
    pub dry_run: bool,
    #[command(flatten)]
    pub common: Common,
}

fn time_above_zero(text: &str) -> Result<Duration, ValueError> {
    let time = parse_time(text)?;
    if time.is_zero() { Err(ValueError::Zero) } else { Ok(time) }
}

/// Declares the options that a sweep hands on to its runs. Their values are taken from the words,
/// and checked for each setting.
struct PassedOn;

impl Args for PassedOn {
    fn augment_args(tune: Command) -> Command {
        let define = |spec: &'static OptionSpec| {
            match spec.in_tune {
            InTune::Withheld => None,
            InTune::PassedOn => Some(flags::define(spec)),
            InTune::Swept => Some(
                flags::define(spec)
                    .value_parser(value_parser!(String))
                    .require_equals(false)
                    .hide_default_value(true)
                    .value_name("A,B,...")
                    .help_heading("Options of a run that take a list of values to try, such as on,off or 1-4,8"),
            ),
        }
        };
        tune.args(flags::in_help_order::<RunOptions>().into_iter().filter_map(define))
    }

    fn augment_args_for_update(tune: Command) -> Command {
        PassedOn::augment_args(tune)
    }
}

impl FromArgMatches for PassedOn {
    fn from_arg_matches(_: &ArgMatches) -> Result<PassedOn, clap::Error> {
        Ok(PassedOn)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
