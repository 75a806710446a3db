//! The options that start a job. Their comments are the command's help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use clap::Args;

use crate::plan::MAX_RANKS;
use crate::units::parse_count;

/// The most ranks in a job, and the most nodes.
const MAX_JOB: usize = 1 << 24;

/// The long names of the options that say how many ranks to start.
pub const COUNTS: [&str; 4] = ["ntasks", "nodes", "ntasks-per-node", "ranks-per-gpu"];

/// How many ranks to start, and with what.
#[derive(Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Launching")]
pub struct LaunchOptions {
    /// Start this many ranks; auto is as many as srun would start (also -np)
    #[arg(short, long, value_name = "N|auto")]
    pub ntasks: Option<Count>,

    /// Use this many nodes
    #[arg(short = 'N', long, value_name = "NODES", value_parser = |text: &str| parse_count(text, MAX_JOB))]
    pub nodes: Option<usize>,

    /// Start this many ranks on each node
    #[arg(long, value_name = "K", value_parser = |text: &str| parse_count(text, MAX_RANKS))]
    pub ntasks_per_node: Option<usize>,

    /// Start this many ranks for each GPU
    #[arg(long, value_name = "K", conflicts_with_all = ["ntasks", "ntasks_per_node"],
        value_parser = |text: &str| parse_count(text, MAX_RANKS))]
    pub ranks_per_gpu: Option<usize>,

    /// What starts the ranks: auto, srun, mpirun, local, or a launcher's path
    #[arg(long, value_name = "NAME", default_value = "auto")]
    pub launcher: LauncherChoice,

    /// Pass one argument to the launcher; may be repeated
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    pub launcher_arg: Vec<OsString>,
}

impl LaunchOptions {
    /// Whether they ask for ranks to be started.
    pub fn launches(&self) -> bool {
        self.ntasks.is_some()
            || self.nodes.or(self.ntasks_per_node).or(self.ranks_per_gpu).is_some()
    }
}

/// `-n`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// As many as a plain srun would start.
    Auto,
    /// This many.
    Exactly(usize),
}

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Count, String> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Count::Auto),
            _ => parse_count(text, MAX_JOB)
                .map(Count::Exactly)
                .map_err(|fix| format!("{fix}, or auto")),
        }
    }
}

/// `--launcher`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LauncherChoice {
    /// Whatever suits the program and the place.
    #[default]
    Auto,
    /// Slurm's.
    Srun,
    /// That of the program's MPI.
    Mpirun,
    /// Plain processes on this node.
    Local,
    /// This one.
    Path(PathBuf),
}

impl From<&std::ffi::OsStr> for LauncherChoice {
    fn from(text: &std::ffi::OsStr) -> LauncherChoice {
        match text.to_ascii_lowercase().to_str() {
            Some("auto") => LauncherChoice::Auto,
            Some("srun") => LauncherChoice::Srun,
            Some("mpirun") => LauncherChoice::Mpirun,
            Some("local") => LauncherChoice::Local,
            _ => LauncherChoice::Path(text.into()),
        }
    }
}
