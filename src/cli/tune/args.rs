//! The options of `gpurun tune`: its own, and those of a run, of which some take lists here.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use regex_lite::Regex;

use crate::cli::args::{Common, RunOptions};
use crate::options::variables::SetVariable;
use crate::tune::SWEPT;
use crate::units::{parse_count, parse_time};

#[derive(Args)]
#[command(next_help_heading = "Tuning")]
pub struct TuneArgs {
    /// Try each value in a variable, and as {gpurun:NAME} in the arguments; may be repeated
    #[arg(long, value_name = "NAME=A,B,...")]
    pub vary: Vec<SetVariable>,
    /// Add a run with no GPU, to show whether the GPU helps at all
    #[arg(long)]
    pub with_cpu: bool,
    /// Rank by the last figure in the output that this matches, such as 'Performance: +([0-9.]+)'
    #[arg(long, value_name = "REGEX", conflicts_with = "minimize", allow_hyphen_values = true, value_parser = Regex::new)]
    pub maximize: Option<Regex>,
    /// The same, where lower is better [default: the wall time]
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, value_parser = Regex::new)]
    pub minimize: Option<Regex>,
    /// Measured runs of each setting
    #[arg(long, value_name = "N", default_value = "3", value_parser = |text: &str| parse_count(text, 1000))]
    pub repeats: usize,
    /// Runs of each setting before those, which do not count
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(..=100))]
    pub warmup: u8,
    /// End a run after this long, and count it as failed
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = parse_limit)]
    pub timeout: Duration,
    /// End the sweep after this long, and show what it has
    #[arg(long, value_name = "TIME", value_parser = parse_limit)]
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

fn parse_limit(text: &str) -> Result<Duration, String> {
    let time = parse_time(text).map_err(|error| error.to_string())?;
    if time.is_zero() { Err("give more than 0".into()) } else { Ok(time) }
}

/// The options of a run that a sweep hands on to each of its runs.
pub fn passed_on() -> Vec<Arg> {
    let run = RunOptions::augment_args(Command::new("gpurun"));
    let is_ours = |arg: &&Arg| arg.get_help_heading() == Some("Output") || arg.get_id() == "report";
    run.get_arguments().filter(|arg| !is_ours(arg)).cloned().collect()
}

/// Declares those options. Their values are taken from the words, and checked for each setting.
struct PassedOn;

impl Args for PassedOn {
    fn augment_args(tune: Command) -> Command {
        let with_list = |arg: Arg| {
            if !arg.get_long().is_some_and(|name| SWEPT.contains(&name)) {
                return arg;
            }
            let list = arg
                .value_parser(value_parser!(String))
                .require_equals(false)
                .hide_default_value(true);
            list.value_name("A,B,...")
                .help_heading("Options of a run that take a list of values to try")
        };
        tune.args(passed_on().into_iter().map(with_list))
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
