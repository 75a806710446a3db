//! The options of `gpurun farm`: its own, and those of a run, which apply to each task.

use std::path::PathBuf;

use clap::{Args, value_parser};

use crate::options::RunOptions;
use crate::options::variables::SetVariable;

#[derive(Args)]
#[command(next_help_heading = "Farm")]
#[command(mut_args(|arg| {
    let is_refused = ["log", "host", "hostfile", "ranks-per-gpu"].contains(&arg.get_id().as_str());
    let help = match arg.get_id().as_str() {
        "ntasks" => "The number of ranks of each task",
        "wait-for-gpu" => "How long each task may wait in line [default: 30d]",
        _ => return arg.hide(is_refused),
    };
    arg.help(help)
}))]
pub struct FarmArgs {
    /// Run the program once with each value in the variable NAME, and in place of {gpurun:NAME} in its arguments. May be repeated
    #[arg(long, value_name = "NAME=A,B,...")]
    pub vary: Vec<SetVariable>,
    /// A new folder for the record and the tasks' logs [default: gpurun-farm]
    #[arg(long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Go on with an earlier farm, and run only the tasks that have not succeeded
    #[arg(long)]
    pub resume: bool,
    /// Run a task that fails up to N more times
    #[arg(long, value_name = "N", default_value = "0", value_parser = value_parser!(u16).range(..=1000))]
    pub retries: u16,
    #[command(flatten)]
    pub run: RunOptions,
}
