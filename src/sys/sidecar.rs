//! A process that serves a node's ranks for as long as they run, such as the MPS daemon's keeper.
//!
//! A rank cannot do such work itself: it may be killed, or fail while its peers go on. So one rank
//! starts a sidecar, which leaves the launcher's reach, watches the ranks, and ends after the last.
//! A rank that comes late joins it over a socket.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::process::ProcessId;
use super::signals::{self, Signals};
use super::socket::{Channel, IO_TIMEOUT, Listener};
use super::{CpuSet, affinity, command};

/// What a sidecar is to do, and for whom.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SidecarSpec {
    /// It runs as `gpurun --internal=ROLE`.
    pub role: String,
    /// What that role needs to know.
    #[serde(rename = "order")]
    pub task: serde_json::Value,
    /// The ranks that it serves.
    pub ranks: Vec<ProcessId>,
    /// Their CPUs, so that it does not crowd the one rank that starts it.
    pub cpus: CpuSet,
    /// Variables that it needs in task to load the driver.
    pub variables: Vec<(String, OsString)>,
    /// How long it may take to start, and to end.
    pub limit: Duration,
}

/// How to reach a running sidecar.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SidecarAddress {
    /// Its role.
    pub role: String,
    /// The file or folder that it works in. A path can be sent only if it is UTF-8.
    pub place: OsString,
    /// The name of its socket.
    #[serde(rename = "address")]
    socket: String,
}

#[derive(Serialize, Deserialize)]
enum Message {
    /// Take these ranks on too. The answer is whether it did.
    Join(SidecarSpec),
    /// The answer is the ranks that it still serves.
    Ranks,
}

impl SidecarAddress {
    /// Asks it to take on the ranks of another spec too. It may refuse, or have ended.
    pub fn join(&self, spec: &SidecarSpec) -> bool {
        self.ask(&Message::Join(spec.clone())).unwrap_or(false)
    }

    fn ask<T: DeserializeOwned>(&self, request: &Message) -> io::Result<T> {
        let mut channel = Channel::connect(&self.socket, IO_TIMEOUT)?;
        channel.send(request, IO_TIMEOUT)?;
        channel.receive(IO_TIMEOUT)
    }
}

/// The command that runs gpurun in one of its own roles.
pub fn own_command(role: &str) -> Command {
    let mut command = Command::new(super::restart_path());
    command.arg0("gpurun").arg(format!("--internal={role}"));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Starts a process that is not our child, since the program that we become may wait for all of its own.
pub fn start_orphan(command: &mut Command) -> io::Result<()> {
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            _ => libc::_exit(0),
        });
    }
    command.spawn()?.wait().map(drop)
}

/// Takes a new process out of its launcher's reach. Launchers signal a rank's whole process group,
/// and wait for every holder of its descriptors.
pub fn leave_launcher() -> Signals {
    let _ = rustix::process::setsid();
    for fd in super::list_numbers("/proc/self/fd").into_iter().filter(|&fd| fd > 2) {
        // SAFETY: this process has just started, so nothing in it owns an inherited descriptor.
        unsafe { libc::close(fd as libc::c_int) };
    }
    Signals::hold()
}

/// Why a sidecar did not start.
#[derive(Debug, thiserror::Error)]
pub enum SidecarError {
    /// Its process could not be made.
    #[error("{}", super::reason(.0))]
    Io(#[from] io::Error),
    /// It started, and gave this reason why it cannot do its task.
    #[error("{0}")]
    Refused(String),
    /// It did not get ready in this time.
    #[error("no answer in {0:?}")]
    TimedOut(Duration),
    /// It ended without a word.
    #[error("its process ended at once")]
    Ended,
}

/// A running sidecar. The rank that holds this counts as running until it lets go or dies.
pub struct Sidecar {
    /// What it was asked to do, for the other ranks.
    pub spec: SidecarSpec,
    /// How to reach it.
    pub address: SidecarAddress,
    /// Whether it was started for a late rank, after the job's first one had ended.
    pub is_replacement: bool,
    process: Child,
    channel: Option<Channel>,
}

impl Sidecar {
    /// Starts one, and waits until it is ready.
    pub fn start(mut spec: SidecarSpec) -> Result<Sidecar, SidecarError> {
        let me = ProcessId::current();
        spec.ranks.retain(|&rank| rank != me);
        let (mut channel, far_end) = Channel::pair()?;
        let mut process =
            own_command(&spec.role).envs(spec.variables.iter().cloned()).stdin(far_end).spawn()?;
        let limit = spec.limit + IO_TIMEOUT;
        let answer: io::Result<Result<SidecarAddress, String>> =
            channel.send(&spec, IO_TIMEOUT).and_then(|()| channel.receive(limit));
        let cause = match answer {
            Ok(Ok(address)) => {
                let channel = Some(channel);
                return Ok(Sidecar { spec, address, is_replacement: false, process, channel });
            }
            Ok(Err(cause)) => SidecarError::Refused(cause),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                SidecarError::TimedOut(limit)
            }
            Err(_) => SidecarError::Ended,
        };
        signals::send(process.id(), libc::SIGKILL);
        let _ = command::wait(&mut process, Duration::from_secs(1));
        Err(cause)
    }

    /// Leaves word of how this rank's program has ended, to be read after [`Sidecar::release`].
    pub fn tell_status(&mut self, status: ExitStatus) {
        if let Some(channel) = &mut self.channel {
            // It may have died, and the job does not depend on it.
            let _ = channel.send(&status.into_raw(), Duration::ZERO);
        }
    }

    /// Says that this rank's program has ended. The sidecar ends once the others' have too.
    pub fn release(&mut self) {
        self.channel = None;
    }

    /// Whether its process has ended.
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// Waits for its end. That lasts as long as the other ranks' programs, which the launcher waits
    /// for anyway. Returns false if we are told to end first.
    pub fn wait_for_end(&mut self, signals: &Signals) -> bool {
        let mut needed = Instant::now();
        while !self.has_ended() {
            if signals.next(Duration::from_secs(1)).is_some_and(|signal| signal.is_fatal()) {
                return false;
            }
            if any_alive(&mut self.spec.ranks) {
                needed = Instant::now();
            } else if needed.elapsed() > self.spec.limit + IO_TIMEOUT {
                // Late ranks may have joined it.
                self.spec.ranks = self.address.ask(&Message::Ranks).unwrap_or_default();
                if self.spec.ranks.is_empty() {
                    signals::send(self.process.id(), libc::SIGKILL);
                    break;
                }
                needed = Instant::now();
            }
        }
        true
    }
}

/// Whether any of some processes runs. It looks at as few as it can, and forgets those that have ended.
pub fn any_alive(ranks: &mut Vec<ProcessId>) -> bool {
    while ranks.pop_if(|rank| !rank.is_alive()).is_some() {}
    !ranks.is_empty()
}

/// The sidecar's own side.
pub struct SidecarServer {
    /// A SIGTERM for the job must not end it before ranks that are writing a checkpoint.
    pub signals: Signals,
    channel: Channel,
    role: String,
    ranks: Vec<ProcessId>,
    socket: String,
    listener: Listener,
}

impl SidecarServer {
    /// Reads the spec that arrives on standard input, and returns its task.
    pub fn start<Task: DeserializeOwned>() -> io::Result<(SidecarServer, Task)> {
        let signals = leave_launcher();
        let mut channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
        let SidecarSpec { role, task, ranks, cpus, .. } = channel.receive(IO_TIMEOUT)?;
        let _ = affinity::bind(&cpus);
        let socket = format!("gpurun-{role}-{}", super::random_name());
        let listener = Listener::bind(&socket)?.ok_or(io::ErrorKind::AddrInUse)?;
        Ok((
            SidecarServer { signals, channel, role, ranks, socket, listener },
            serde_json::from_value(task)?,
        ))
    }

    /// Tells the rank that started us where we work, or why we cannot.
    pub fn answer(&mut self, place: Result<&Path, &impl Display>) -> io::Result<()> {
        let address = place.map_err(ToString::to_string).map(|place| SidecarAddress {
            role: self.role.clone(),
            place: place.into(),
            socket: self.socket.clone(),
        });
        self.channel.send(&address, IO_TIMEOUT)
    }

    /// Answers the requests that are waiting. `take_on` gets the task of a late rank, and says
    /// whether that can be served.
    pub fn admit<Task: DeserializeOwned>(&mut self, mut take_on: impl FnMut(Task) -> bool) {
        while let Ok(Some(mut channel)) = self.listener.accept(Instant::now()) {
            let _ = match channel.receive(IO_TIMEOUT) {
                Ok(Message::Join(SidecarSpec { task, ranks, .. })) => {
                    let is_taken = serde_json::from_value(task).is_ok_and(&mut take_on);
                    if is_taken {
                        self.ranks.extend(ranks);
                    }
                    channel.send(&is_taken, IO_TIMEOUT)
                }
                Ok(Message::Ranks) => {
                    self.ranks.retain(|rank| rank.is_alive());
                    channel.send(&self.ranks, IO_TIMEOUT)
                }
                Err(error) => Err(error),
            };
        }
    }

    /// Whether that rank's program has ended.
    pub fn is_released(&self) -> bool {
        self.channel.is_closed()
    }

    /// How that program ended, if its rank has said so. Only the first call can tell.
    pub fn program_status(&mut self) -> Option<ExitStatus> {
        self.channel.receive(Duration::ZERO).ok().map(ExitStatus::from_raw)
    }

    /// Whether any rank still runs.
    pub fn is_needed(&mut self) -> bool {
        !self.is_released() || any_alive(&mut self.ranks)
    }

    /// Sleeps for `time` at most, and only briefly once the job's end may be near.
    pub fn rest(&self, time: Duration) {
        if self.is_released() {
            std::thread::sleep(time.min(Duration::from_millis(50)));
        } else {
            self.channel.closes_in(time);
        }
    }
}
