//! `--log` and `--label`: where a program's output goes, and in what form.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use crate::fault::Fault;
use crate::options::variables::placeholders;
use crate::site::{Identity, Job};
use crate::sys::command::quote;
use crate::sys::label::{Labeller, copy_of};
use crate::sys::reason;

/// Tells a nested gpurun that the logs are in use.
pub const IN_LOG: &str = "GPURUN_IN_LOG";
/// Tells it that its lines get a label already.
pub const IN_LABEL: &str = "GPURUN_IN_LABEL";

/// What is done with one program's standard output and standard error.
pub struct ProgramOutput {
    /// The file that takes both.
    pub log: Option<File>,
    /// What goes in front of each line.
    pub label: Option<String>,
}

/// A rank's label, which is as long as every other rank's.
pub fn label_of(identity: &Identity) -> String {
    let width = (identity.size - 1).to_string().len();
    format!("{:width$}: ", identity.rank)
}

/// Whether a pattern names another file in each rank.
fn is_ranks_own(pattern: &OsStr, identity: &Identity) -> bool {
    let names = placeholders(pattern);
    let has = |name: &str| names.iter().any(|used| used == name);
    let is_one_node = !identity.may_exceed(identity.local_size);
    !identity.may_exceed(1) || has("rank") || (has("local_rank") && (has("host") || is_one_node))
}

/// A warning if nothing would tell the ranks' lines apart.
pub fn about_shared_log(pattern: &OsStr, identity: &Identity) -> Option<String> {
    if identity.size == 1 || !placeholders(pattern).is_empty() {
        return None;
    }
    let fix = if pattern.to_string_lossy().contains("gpurun:") {
        "put quotes around {gpurun:rank}, or csh removes the braces"
    } else {
        "put {gpurun:rank} in its name, or add --label"
    };
    Some(format!("--log {} is one file for all ranks; {fix}", quote(pattern)))
}

/// Opens a log to add to it, and makes its folder.
pub fn open_log(path: &Path) -> Result<File, Fault> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let file = folder.and_then(|()| File::options().append(true).create(true).open(path));
    file.map_err(|error| unwritable(path, &error))
}

/// Opens the file that `pattern` has become, and empties it if no other process can be using it.
#[cold]
pub fn begin_log(job: &Job, pattern: &OsStr, path: &Path) -> Result<File, Fault> {
    let file = open_log(path)?;
    if is_ranks_own(pattern, &job.identity) && !job.env.has(IN_LOG) && path.is_file() {
        file.set_len(0).map_err(|error| unwritable(path, &error))?;
    }
    Ok(file)
}

fn unwritable(path: &Path, error: &io::Error) -> Fault {
    let (path, cause) = (quote(path), reason(error));
    Fault::usage(format!("--log: cannot write {path} ({cause}); name another file"))
}

impl ProgramOutput {
    /// Connects a command's streams. With a label, this process has to stay and see the labellers end.
    pub fn connect(self, command: &mut Command) -> io::Result<Vec<Labeller>> {
        let Some(label) = &self.label else {
            if let Some(log) = self.log {
                command.stdout(log.try_clone()?).stderr(log);
            }
            return Ok(Vec::new());
        };
        let (stdout, stderr) = match self.log {
            Some(log) => (log.try_clone()?, log),
            None => (copy_of(io::stdout())?, copy_of(io::stderr())?),
        };
        let are_one_file = file_id(&stdout)? == file_id(&stderr)?;
        let (first, for_stdout) = Labeller::start(label, stdout)?;
        // One stream for both keeps their lines in order.
        if are_one_file {
            command.stdout(for_stdout.try_clone()?).stderr(for_stdout);
            return Ok(vec![first]);
        }
        let (second, for_stderr) = Labeller::start(label, stderr)?;
        command.stdout(for_stdout).stderr(for_stderr);
        Ok(vec![first, second])
    }
}

fn file_id(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}
