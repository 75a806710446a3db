//! Asking a vendor's software without risk. A runtime reads its variables once and cannot be
//! unloaded, and a wrong library may crash, so gpurun starts one only in a child process.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::options::Settings;
use crate::sys::{self, Env, command, loader};

static IS_COMMAND: AtomicBool = AtomicBool::new(false);
static EXECUTABLE: OnceLock<Option<PathBuf>> = OnceLock::new();

/// Says that this process is the gpurun command, and so can be its own helper.
pub fn run_in_own_executable() {
    IS_COMMAND.store(true, Ordering::Relaxed);
}

/// The command itself. For the library: the command that was installed with it, else any.
fn find_executable(env: &Env) -> Option<PathBuf> {
    if IS_COMMAND.load(Ordering::Relaxed) {
        return Some(sys::restart_path());
    }
    let library =
        loader::file_holding(find_executable as *const _).and_then(|file| file.canonicalize().ok());
    let beside = library
        .iter()
        .flat_map(|file| [file.with_file_name("gpurun"), file.with_file_name("../bin/gpurun")]);
    beside.chain(env.find_programs("gpurun")).find(|path| command::is_executable(path))
}

/// Starts gpurun again, to answer one question.
#[derive(Clone, Debug)]
pub struct Helper {
    /// The environment of the process that asks.
    pub env: Env,
    /// How long the driver may take.
    pub limit: Duration,
}

/// Why a question got no answer.
#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    /// The process or the thread could not be started, for this reason.
    #[error("{0}")]
    NotAsked(String),
    /// It took longer than this.
    #[error("it did not answer in {0:?} (--driver-timeout)")]
    TimedOut(Duration),
    /// The process ended with this status.
    #[error("it crashed the process that used it ({0})")]
    Crashed(String),
}

/// The parent holds the time limit, so a child that hangs in the driver must not outlive it.
pub fn end_with_parent() {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
}

/// A child's answer. It has a line of its own, since a stub library prints a banner first.
pub fn reply(answer: &impl Serialize) -> String {
    format!("\n{}\n", serde_json::to_string(answer).unwrap_or_default())
}

/// The child's side: what to print for the result of `work`.
pub fn answer_with<T: Serialize>(work: impl FnOnce() -> T) -> String {
    end_with_parent();
    reply(&work())
}

/// The last line of a child's output that is an answer.
pub(super) fn read_reply<T: DeserializeOwned>(output: &str) -> Option<T> {
    output.lines().rev().find_map(|line| serde_json::from_str(line).ok())
}

impl Helper {
    /// With the time limit of the options.
    pub fn new(env: &Env, settings: &Settings) -> Helper {
        Helper { env: env.clone(), limit: settings.driver_timeout() }
    }

    /// Runs `gpurun --internal=QUESTION` with `input`, in the environment that `prepare` gives it.
    pub fn ask<T: DeserializeOwned>(
        &self,
        question: &str,
        input: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<T, NoAnswer> {
        let Some(executable) = EXECUTABLE.get_or_init(|| find_executable(&self.env)) else {
            let cause =
                "this needs the gpurun command, which is neither beside the library nor on PATH";
            return Err(NoAnswer::NotAsked(cause.into()));
        };
        let mut child = Command::new(executable);
        prepare(child.arg0("gpurun").arg(format!("--internal={question}")));
        let output =
            command::run(&mut child, input, self.limit).map_err(|error| match error.kind() {
                ErrorKind::TimedOut => NoAnswer::TimedOut(self.limit),
                _ => NoAnswer::NotAsked(format!(
                    "cannot start a helper process: {}",
                    sys::reason(&error)
                )),
            })?;
        read_reply(&output.stdout).ok_or_else(|| NoAnswer::Crashed(output.status.to_string()))
    }
}

/// Driver calls that run on a thread of their own, which is abandoned if they hang.
pub(super) struct DriverThread<T> {
    thread: JoinHandle<()>,
    result: mpsc::Receiver<T>,
}

impl<T: Send + 'static> DriverThread<T> {
    pub fn start(calls: impl FnOnce() -> T + Send + 'static) -> Result<Self, NoAnswer> {
        let (sender, result) = mpsc::channel();
        let thread = Builder::new()
            .spawn(move || _ = sender.send(calls()))
            .map_err(|error| NoAnswer::NotAsked(format!("cannot start a thread: {error}")))?;
        Ok(DriverThread { thread, result })
    }

    /// Waits up to `limit` for the calls' result.
    pub fn finish(self, limit: Duration) -> Result<T, NoAnswer> {
        match self.result.recv_timeout(limit) {
            Ok(result) => {
                // Joined, so that the caller is single-threaded again.
                let _ = self.thread.join();
                Ok(result)
            }
            Err(mpsc::RecvTimeoutError::Timeout) => Err(NoAnswer::TimedOut(limit)),
            Err(_) => Err(NoAnswer::NotAsked("the driver gave an impossible answer".into())),
        }
    }
}

/// Runs driver calls, and gives up on them after `limit`.
pub(super) fn within<T: Send + 'static>(
    limit: Duration,
    calls: impl FnOnce() -> T + Send + 'static,
) -> Result<T, NoAnswer> {
    DriverThread::start(calls)?.finish(limit)
}
