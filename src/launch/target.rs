//! What is to be launched.

use std::ffi::OsString;
use std::path::Path;

use crate::fault::Fault;
use crate::options::MpiChoice;

/// The program, and what the options say about its ranks.
pub struct Target<'a> {
    /// The program's file.
    pub program: &'a Path,
    /// The program as it was named, and its arguments.
    pub command: &'a [OsString],
    /// Whether `--set` gives the ranks other search paths than ours.
    pub changes_paths: bool,
    /// `--mpi`.
    pub mpi: Option<MpiChoice>,
    /// How many GPUs `--gpu-ids` names.
    pub gpus_listed: Option<usize>,
    /// Counts this node's usable GPUs, which only `--ranks-per-gpu` outside a job needs.
    pub count_gpus: &'a dyn Fn() -> Result<usize, Fault>,
}
