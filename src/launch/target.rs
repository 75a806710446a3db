//! What is to be launched.

use std::ffi::OsString;
use std::path::Path;

use crate::fault::Fault;
use crate::options::{LaunchOptions, MpiChoice};

/// One component of a job: its program, and what the options say about its ranks.
pub struct Target<'a> {
    /// The program's file.
    pub program: &'a Path,
    /// The program as it was named, and its arguments.
    pub command: &'a [OsString],
    /// How many ranks it has, and what starts the job.
    pub options: &'a LaunchOptions,
    /// Whether `--set` gives the ranks other search paths than ours.
    pub changes_paths: bool,
    /// `--mpi`.
    pub mpi: Option<MpiChoice>,
    /// `--torch`.
    pub torch: bool,
    /// Whether its ranks get GPUs.
    pub wants_gpus: bool,
    /// How many GPUs `--gpu-ids` names.
    pub gpus_listed: Option<usize>,
    /// Counts this node's usable GPUs, which only `--ranks-per-gpu` needs.
    pub count_gpus: Box<dyn Fn() -> Result<usize, Fault> + 'a>,
    /// How to count those of other hosts, where no scheduler tells.
    pub remote_count: RemoteCount<'a>,
}

/// How the GPUs of other hosts are counted.
pub enum RemoteCount<'a> {
    /// The launcher runs the command that this makes on each host.
    Ask(Box<dyn Fn() -> Result<Vec<OsString>, Fault> + 'a>),
    /// Nothing may be started, so they are assumed to be like this one.
    Assume,
    /// One saved node stands for them all.
    Alike,
}
