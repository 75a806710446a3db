//! Starting and stopping one `nvidia-cuda-mps-control` daemon, with its server.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Signal, WaitOptions, kill_process, waitpid};
use serde::{Deserialize, Serialize};

use super::control::{CONTROL, Control};
use super::folder::Folder;
use super::server::{self, ServerError};
use super::variables::{MEMORY_VARIABLE, THREADS_VARIABLE};
use crate::gpu::mask;
use crate::node::Uuid;
use crate::sys::process::{Process, to_pid};
use crate::sys::sidecar::any_alive;
use crate::sys::signals::Signals;
use crate::sys::{self, Env, command, reason};

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// How long a server that has served gets to release its GPUs, before it is killed.
const END_LIMIT: Duration = Duration::from_secs(30);

/// What a daemon is to serve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeeperTask {
    /// Its GPUs. By index, its clients would have to count within this list.
    pub gpus: Vec<Uuid>,
    /// How long it may take to start, and how long it waits for clients that outlive the ranks.
    pub limit: Duration,
}

/// Why a daemon did not start. Each message is the end of a sentence about it.
#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("no folder for it can be made in /dev/shm or /tmp ({})", reason(.0))]
    NoFolder(io::Error),
    #[error("{CONTROL} cannot be run ({})", reason(.0))]
    NotRun(io::Error),
    #[error("it ended at once ({status}){}", after_colon(last_logged))]
    Ended { status: ExitStatus, last_logged: Option<String> },
    #[error("it did not answer in {limit:?} (--driver-timeout){}", after_colon(last_logged))]
    Silent { limit: Duration, last_logged: Option<String> },
    #[error("its server failed: {0}")]
    ServerFailed(ServerError),
    #[error("its server was not ready in {0:?} (--driver-timeout)")]
    ServerNotReady(Duration),
}

fn after_colon(line: &Option<String>) -> String {
    line.as_ref().map_or(String::new(), |line| format!(": {line}"))
}

/// The daemon is stopped when this is dropped.
pub struct Daemon {
    env: Env,
    process: Child,
    stage: StartStage,
    /// How long it may take to quit.
    grace: Duration,
    pub folder: Folder,
}

#[derive(Clone, Copy, PartialEq)]
enum StartStage {
    /// The daemon has not answered yet.
    Silent,
    /// It has been told to start its server.
    ServerStarting,
    /// The server takes clients.
    Active,
    /// The server has ended by itself.
    ServerFailed,
}

impl Daemon {
    /// Starts it in the foreground, as our child, and waits until its server takes clients or
    /// `abandoned` says to stop.
    pub fn start(
        env: &Env,
        task: &KeeperTask,
        signals: &Signals,
        abandoned: impl Fn() -> bool,
    ) -> Result<Daemon, DaemonError> {
        let folder = Folder::create().map_err(DaemonError::NoFolder)?;
        let process = spawn(env, task, &folder, signals).map_err(DaemonError::NotRun)?;
        let grace = Duration::from_secs(1);
        let mut daemon =
            Daemon { env: env.clone(), process, stage: StartStage::Silent, grace, folder };
        command::poll(task.limit, || {
            daemon.stage = daemon.advance();
            let is_settled = matches!(daemon.stage, StartStage::Active | StartStage::ServerFailed);
            (is_settled || abandoned() || daemon.has_ended()).then_some(())
        });
        if daemon.stage != StartStage::Active {
            return Err(daemon.explain_failure(task));
        }
        daemon.grace = task.limit.min(END_LIMIT);
        Ok(daemon)
    }

    fn control(&self) -> Control<'_> {
        Control { env: &self.env, folder: Some(&self.folder.path), limit: ANSWER_LIMIT }
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Takes the start one step further, if the daemon is ready for that. A daemon answers
    /// whether or not a server can run, so only the server's own state shows that MPS works.
    fn advance(&self) -> StartStage {
        if self.stage == StartStage::Silent {
            let request = format!("start_server -uid {}", sys::uid());
            let listens = self.folder.path.join("control").exists();
            if !listens || self.control().ask(&request).is_none() {
                return StartStage::Silent;
            }
        }
        match self.control().servers().as_deref() {
            Some([]) => StartStage::ServerFailed,
            Some(&[server, ..]) if self.is_active(server) => StartStage::Active,
            _ => StartStage::ServerStarting,
        }
    }

    /// Driver 535 does not know the command, and says it only in the log.
    fn is_active(&self, server: u32) -> bool {
        self.control().ask(&format!("get_server_status {server}")).as_deref() == Some("ACTIVE")
            || server::logs(&self.folder.path).contains(&format!("NEW SERVER {server}: Ready"))
    }

    fn explain_failure(mut self, task: &KeeperTask) -> DaemonError {
        let logs = server::logs(&self.folder.path);
        let last_logged = logs.lines().rfind(|line| !line.is_empty()).map(str::to_owned);
        match (self.stage, self.process.try_wait()) {
            (StartStage::ServerFailed, _) => {
                // The server's lines reach the log through the daemon.
                self.quit();
                DaemonError::ServerFailed(server::why_it_ended(
                    &self.env,
                    &self.folder.path,
                    task.gpus.len(),
                ))
            }
            (_, Ok(Some(status))) => DaemonError::Ended { status, last_logged },
            (StartStage::Silent, _) => DaemonError::Silent { limit: task.limit, last_logged },
            _ => DaemonError::ServerNotReady(task.limit),
        }
    }

    /// Waits for at most `limit` until the processes that use it now have ended.
    pub fn await_clients(&self, limit: Duration) {
        let processes = self.control().clients().into_iter().filter_map(Process::read);
        let mut clients: Vec<_> = processes.map(|process| process.id).collect();
        command::poll(limit, || (!any_alive(&mut clients)).then_some(()));
    }

    fn quit(&mut self) {
        if self.stage == StartStage::Silent || self.has_ended() {
            return;
        }
        // The answer comes when the server has ended. It is a failure if any server has ever failed.
        let request = format!("quit -t {}", self.grace.as_secs().max(1));
        Control { limit: self.grace + ANSWER_LIMIT, ..self.control() }.ask(&request);
        let _ = command::wait(&mut self.process, ANSWER_LIMIT);
    }
}

fn spawn(env: &Env, task: &KeeperTask, folder: &Folder, signals: &Signals) -> io::Result<Child> {
    server::raise_file_limit(task.gpus.len());
    let log = File::create(folder.path.join("output.log"))?;
    let uuids: Vec<String> = task.gpus.iter().map(ToString::to_string).collect();
    let mut command = Control { env, folder: Some(&folder.path), limit: ANSWER_LIMIT }.command();
    command.arg("-f").env(mask::CUDA, uuids.join(",")).process_group(0);
    command.envs(server::search_path(env).map(|path| ("PATH", path)));
    // The daemon would make these the ceiling of every rank's own.
    command.env_remove(THREADS_VARIABLE).env_remove(MEMORY_VARIABLE);
    signals.spawn(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log), Signal::TERM)
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.quit();
        // What is left are our descendants, which come to us as their parents die.
        let me = std::process::id();
        command::poll(Duration::from_secs(1), || {
            while let Ok(Some(_)) = waitpid(None, WaitOptions::NOHANG) {}
            let children: Vec<_> = Process::all()
                .filter(|process| process.parent == me)
                .filter_map(|child| to_pid(child.id.pid))
                .collect();
            children.iter().for_each(|&child| _ = kill_process(child, Signal::KILL));
            children.is_empty().then_some(())
        });
    }
}
