//! The parent of one slot's tasks, and how the farm talks to it.
//!
//! The farm cannot be that parent itself. It may be killed, and a task that had just succeeded
//! would then run again, beside those that nobody had ended.
//!
//! After each task a keeper connects to the farm, tells how that has ended, and gets its next task
//! or is hung up on. So the farm needs no descriptor for each of its slots, which may be thousands.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, parent_id};
use std::time::Instant;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::attempt::{self, TaskEnding, TaskOrder};
use crate::discover::SharedCores;
use crate::site::launcher::srun;
use crate::sys::label::copy_of;
use crate::sys::signals::{self, Signals};
use crate::sys::socket::{Channel, IO_TIMEOUT, Listener};
use crate::sys::{Env, command, random_name, reason, sidecar};

/// The keeper's role.
pub const ROLE: &str = "farm-keeper";

/// What a new keeper reads on its standard input. Its standard output is the record.
#[derive(Serialize, Deserialize)]
struct KeeperBrief {
    /// The name of the farm's socket.
    socket: String,
    first: TaskOrder,
}

/// A keeper's word on its last task.
#[derive(Serialize, Deserialize)]
pub struct KeeperReport {
    /// The keeper's pid.
    pub pid: u32,
    /// The error is why it could not start the task or record its end.
    pub ending: Result<TaskEnding, String>,
}

/// A keeper that waits for its next task. It ends when this is dropped.
pub struct IdleKeeper {
    pid: u32,
    channel: Channel,
}

impl IdleKeeper {
    /// Gives it a task, and returns its pid.
    pub fn give(mut self, order: &TaskOrder) -> io::Result<u32> {
        self.channel.send(order, IO_TIMEOUT).map(|()| self.pid)
    }
}

/// The farm's side of all its keepers.
pub struct Keepers {
    socket: String,
    listener: Listener,
}

impl Keepers {
    pub fn new() -> io::Result<Keepers> {
        let socket = format!("gpurun-{ROLE}-{}", random_name());
        let listener = Listener::bind(&socket)?.ok_or(ErrorKind::AddrInUse)?;
        Ok(Keepers { socket, listener })
    }

    /// Starts a keeper with its first task, and returns its pid. `step_hosts` are the nodes of its
    /// tasks' steps.
    pub fn start(
        &self,
        first: TaskOrder,
        step_hosts: Option<String>,
        record: &File,
        signals: &Signals,
    ) -> io::Result<u32> {
        let brief = KeeperBrief { socket: self.socket.clone(), first };
        let input = command::memory_file_with(&serde_json::to_vec(&brief)?)?;
        let mut keeper = sidecar::own_command(ROLE);
        keeper.stdin(input).stdout(record.try_clone()?);
        keeper.envs(step_hosts.map(|hosts| (srun::TASK_HOSTS, hosts)));
        // Away from the terminal, and from signals for the farm's process group.
        // SAFETY: the closure makes one async-signal-safe system call.
        unsafe { keeper.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        Ok(signals.spawn(&mut keeper, Signal::TERM)?.id())
    }

    /// A report that has come already. Each is followed by a `SIGCHLD`, to wake the farm.
    pub fn next_report(&self) -> Option<(KeeperReport, IdleKeeper)> {
        loop {
            let mut channel = self.listener.accept(Instant::now()).ok()??;
            if let Ok(report) = channel.receive::<KeeperReport>(IO_TIMEOUT) {
                let pid = report.pid;
                return Some((report, IdleKeeper { pid, channel }));
            }
        }
    }
}

/// The work of a keeper's process.
pub fn keep(env: &Env) -> io::Result<()> {
    let (signals, farm) = (Signals::hold_endings(), parent_id());
    let KeeperBrief { socket, first: mut order } = serde_json::from_reader(io::stdin().lock())?;
    let record = copy_of(io::stdout())?;
    let cores = if order.is_step { None } else { SharedCores::new(env) };
    loop {
        let ending = attempt::run(order, cores.as_ref(), &record, farm, &signals)
            .map_err(|error| reason(&error));
        let mut channel = Channel::connect(&socket, IO_TIMEOUT)?;
        channel.send(&KeeperReport { pid: std::process::id(), ending }, IO_TIMEOUT)?;
        signals::send(farm, libc::SIGCHLD);
        order = loop {
            match channel.receive(IO_TIMEOUT) {
                Ok(next) => break next,
                // The farm has been stopped, as by Ctrl-Z.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => return Ok(()),
            }
        };
    }
}
