//! The process that owns the daemon, and the handle by which one rank owns that process.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::daemon::Daemon;
use crate::driver::Uuid;
use crate::fault::Fault;
use crate::sys::process::ProcessId;
use crate::sys::signals::Signals;
use crate::sys::socket::Channel;
use crate::sys::{self, CpuSet, affinity};

const PATIENCE: Duration = Duration::from_secs(10);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// What a daemon is to serve.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    /// Its GPUs. By index, its clients would have to count within this list.
    pub gpus: Vec<Uuid>,
    /// Its clients.
    pub ranks: Vec<ProcessId>,
    /// Their CPUs, so that it does not crowd the one rank that starts it.
    pub cpus: CpuSet,
    /// Variables that it needs in order to load the driver.
    pub variables: Vec<(String, OsString)>,
    /// How long it may take to start.
    pub limit: Duration,
}

/// A running keeper. The rank that holds this counts as running until it lets go or dies.
pub struct Keeper {
    process: Child,
    line: Channel,
}

impl Keeper {
    /// Starts a keeper, and returns it with the daemon's folder once that answers.
    pub fn start(order: &Order) -> Result<(Keeper, PathBuf), Fault> {
        let me = ProcessId::current();
        let order = Order {
            ranks: order.ranks.iter().copied().filter(|&rank| rank != me).collect(),
            ..order.clone()
        };
        let launch = || {
            let (mut line, far_end) = Channel::pair()?;
            let mut command = Command::new(sys::OWN_EXECUTABLE);
            command
                .arg0("gpurun")
                .arg("--internal=mps-keeper")
                .envs(order.variables.iter().cloned());
            let process =
                command.stdin(far_end).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            drop(command);
            line.send(&order, PATIENCE)?;
            let answer: Result<PathBuf, String> = line.receive(order.limit + PATIENCE)?;
            io::Result::Ok(answer.map(|folder| (Keeper { process, line }, folder)))
        };
        let started = launch().unwrap_or_else(|error| Err(sys::reason(&error)));
        started.map_err(|cause| {
            Fault::failed(format!("the MPS daemon did not start: {cause}; run without --mps"))
        })
    }

    /// Says that this rank's program has ended. The keeper ends once the others' have too.
    pub fn release(self) -> Child {
        drop(self.line);
        self.process
    }
}

/// The keeper's own work. Its standard input is the line to the rank that started it.
pub fn keep() -> io::Result<()> {
    // Launchers signal a rank's whole process group, and wait for every holder of its descriptors.
    let _ = rustix::process::setsid();
    for fd in sys::list_dir("/proc/self/fd")
        .iter()
        .filter_map(|path| sys::file_name(path).parse().ok())
        .filter(|&fd| fd > 2)
    {
        // SAFETY: this process has just started, so nothing in it owns an inherited descriptor.
        unsafe { libc::close(fd) };
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // A SIGTERM for the job must not take the daemon from ranks that are writing a checkpoint.
    let signals = Signals::hold();
    let mut line = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut order: Order = line.receive(PATIENCE)?;
    let _ = affinity::bind(&order.cpus);

    let daemon = Daemon::start(&order, &signals, || line.is_closed());
    line.send(&daemon.as_ref().map(|daemon| &daemon.folder.path), PATIENCE)?;
    while daemon.is_ok() && !(line.is_closed() && order.ranks.is_empty()) {
        signals.next(WATCH_INTERVAL);
        while order.ranks.pop_if(|rank| !rank.is_alive()).is_some() {}
    }
    Ok(())
}
