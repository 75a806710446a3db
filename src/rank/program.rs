//! The command that a rank becomes: its tools, its program and its output.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::stdio::{dup2_stderr, dup2_stdout};

use super::output::{self, ProgramOutput};
use super::placeholders::Placeholders;
use super::supervise::{self, Supervised};
use crate::fault::Fault;
use crate::launch;
use crate::options::variables::placeholders;
use crate::options::{RankTool, RunOptions};
use crate::site::{Identity, Job};
use crate::sys::Env;
use crate::sys::command::{self, Variable};
use crate::sys::exec::replace_process;
use crate::sys::label::copy_of;
use crate::sys::sidecar::Sidecar;

/// A rank's command, with every placeholder filled in.
pub struct RankProgram {
    /// The changes to its environment.
    pub variables: Vec<Variable>,
    /// The tools, the program and its arguments.
    pub words: Vec<OsString>,
    /// The file that takes its output.
    pub log: Option<PathBuf>,
}

fn tools<'a>(options: &'a RunOptions, identity: &Identity) -> Vec<&'a RankTool> {
    options.tool.iter().filter(|tool| tool.is_for(identity.rank)).collect()
}

/// The words of the rank's tools, as they were given.
pub fn tool_words(options: &RunOptions, identity: &Identity) -> impl Iterator<Item = String> {
    tools(options, identity).into_iter().flat_map(|tool| tool.words.clone())
}

fn tool_name(job: &Job, tool: &RankTool) -> OsString {
    job.env.expand_home(tool.words[0].as_str().into())
}

/// The file that the rank starts: its first tool, or else `program`.
pub fn first_executable(job: &Job, options: &RunOptions, program: &Path) -> Result<PathBuf, Fault> {
    let locate = |tool: &&RankTool| {
        launch::locate(&job.env, &[tool_name(job, tool)])
            .map_err(|fault| Fault::new(fault.kind, format!("--tool: {fault}")))
    };
    let files: Vec<PathBuf> =
        tools(options, &job.identity).iter().map(locate).collect::<Result<_, _>>()?;
    Ok(files.into_iter().next().unwrap_or(program.into()))
}

/// Tries the rank's log before the rendezvous, so that a node's ranks fail with one message.
pub fn try_log(job: &Job, options: &RunOptions, values: &Placeholders) -> Result<(), Fault> {
    let Some(pattern) = &options.log else { return Ok(()) };
    let path = PathBuf::from(values.fill(pattern.as_os_str()));
    // Opening a pipe would wait for its reader, and closing it would end that.
    let is_special = path.exists() && !path.is_file() && !path.is_dir();
    if job.preview || is_special || !placeholders(path.as_os_str()).is_empty() {
        return Ok(());
    }
    output::open_log(&path).map(drop)
}

/// The names of all the placeholders in a command and its options.
pub fn placeholders_used(job: &Job, options: &RunOptions) -> Vec<String> {
    let arguments = job.command.iter().skip(1).map(OsString::as_os_str);
    let values = options.set.iter().map(|set| &set.value);
    let texts = values.chain(options.tool.iter().flat_map(|tool| &tool.words)).map(OsStr::new);
    let log = options.log.as_deref().map(Path::as_os_str);
    let mut names: Vec<String> = arguments.chain(texts).chain(log).flat_map(placeholders).collect();
    names.sort();
    names.dedup();
    names
}

/// Warnings where an option will not do what was meant.
pub fn about_options(options: &RunOptions, identity: &Identity) -> Vec<String> {
    let mut warnings = Vec::new();
    let last_rank = options.tool.iter().filter_map(RankTool::last_rank).max();
    if let Some(rank) = last_rank.filter(|&rank| !identity.may_exceed(rank)) {
        let last = identity.size - 1;
        warnings.push(format!("--tool names rank {rank}, and the job's last rank is {last}"));
    }
    if let Some(pattern) = &options.log
        && !options.label
    {
        warnings.extend(output::about_shared_log(pattern.as_os_str(), identity));
    }
    if let Some(folder) =
        options.settings.report.as_ref().filter(|name| !placeholders(name).is_empty())
    {
        let folder = command::quote(folder);
        warnings.push(format!(
            "--report={folder} is one folder for the job, so its placeholder stays as it is"
        ));
    }
    warnings
}

impl RankProgram {
    /// Puts a rank's tools in front of its command, the first one outermost.
    pub fn new(
        job: &Job,
        options: &RunOptions,
        command: &[OsString],
        values: &Placeholders,
        variables: Vec<Variable>,
    ) -> RankProgram {
        let mut words = Vec::new();
        for tool in tools(options, &job.identity) {
            words.push(tool_name(job, tool));
            words.extend(tool.words[1..].iter().map(|word| values.fill(word.as_ref())));
        }
        words.push(command[0].clone());
        words.extend(command[1..].iter().map(|word| values.fill(word)));
        let log = options.log.as_ref().map(|pattern| values.fill(pattern.as_os_str()).into());
        RankProgram { variables, words, log }
    }

    /// Returns only if `executable` cannot be started, or if this rank has to stay as its parent.
    pub fn start(
        mut self,
        job: &Job,
        options: &RunOptions,
        executable: &Path,
        sidecars: Vec<Sidecar>,
    ) -> Result<Supervised, Fault> {
        let log = options.log.as_ref().zip(self.log.as_ref());
        let log = log.map(|(pattern, path)| output::begin_log(job, pattern.as_ref(), path));
        // A script that runs one gpurun command may want its output, and a label would tell nothing.
        let has_label = options.label && (job.identity.size > 1 || !job.env.has(output::IN_LABEL));
        let label = has_label.then(|| output::label_of(&job.identity));
        let output = ProgramOutput { log: log.transpose()?, label };

        if self.log.is_some() {
            self.variables.push((output::IN_LOG.into(), Some("1".into())));
        }
        if has_label {
            self.variables.push((output::IN_LABEL.into(), Some("1".into())));
        }

        let outcome = if has_label || supervise::is_needed(job, &sidecars) {
            let mut process = Command::new(executable);
            process.arg0(&self.words[0]).args(&self.words[1..]);
            command::set_variables(&mut process, &self.variables);
            supervise::run(job, process, output, sidecars)
        } else {
            let Err(error) = self.exec(&job.env, executable, output.log);
            Err(error)
        };
        outcome.map_err(|error| launch::exec_fault(&self.words[0], &error))
    }

    fn exec(&self, env: &Env, executable: &Path, log: Option<File>) -> io::Result<Infallible> {
        let exec = || replace_process(executable, &self.words, env, &self.variables);
        let Some(log) = log else { return exec() };
        let own_stderr = copy_of(io::stderr())?;
        dup2_stdout(&log)?;
        dup2_stderr(&log)?;
        let failure = exec();
        // The failure is gpurun's message, and does not belong in the log.
        dup2_stderr(own_stderr)?;
        failure
    }
}
