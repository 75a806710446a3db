//! The process of one run: gpurun itself, with all that it starts.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};

use crate::sys::command::{Variable, poll, set_variables};
use crate::sys::descendants::Descendants;
use crate::sys::process::{Process, ProcessId, group_of, session_of, to_pid};
use crate::sys::signals::{self, Signals};

/// How long a killed process may take to go. One that is stuck in a driver may never.
const KILL_WAIT: Duration = Duration::from_secs(10);

/// A run. Its parent has one at a time, since it takes all of its descendants for the run's.
pub struct RunProcess {
    pid: Pid,
    status: Option<ExitStatus>,
    descendants: Descendants,
    /// Whether it was ended before its first process had, with `SIGTERM` for its process group.
    is_cut_short: bool,
    /// The processes that have had a `SIGTERM` of their own.
    told: HashSet<ProcessId>,
}

impl RunProcess {
    /// Starts `gpurun` with these options, this program and these variables. All its output goes to `log`.
    pub fn start(
        gpurun: &Path,
        options: &[OsString],
        program: &[OsString],
        variables: &[Variable],
        log: File,
        signals: &Signals,
    ) -> io::Result<RunProcess> {
        let descendants = Descendants::adopt();
        let mut command = Command::new(gpurun);
        command.arg0("gpurun").args(options).arg("--").args(program);
        set_variables(&mut command, variables);
        // In a group of its own, so that all of it can be ended and a Ctrl-C does not reach it.
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
        let pid = Pid::from_child(&signals.spawn(&mut command, Signal::TERM)?);
        let told = HashSet::new();
        Ok(RunProcess { pid, status: None, descendants, is_cut_short: false, told })
    }

    /// Reaps what has ended, and tells whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// How its first process has ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.reap();
        self.status
    }

    /// Its processes that still run. Sidecars end by themselves, once they have cleaned up, and a
    /// run that has succeeded keeps the daemons that it has started.
    fn remaining(&mut self) -> Vec<Process> {
        if !self.reap() {
            return Vec::new();
        }
        let keeps_daemons =
            self.status.is_some_and(|status| status.success()) && !self.is_cut_short;
        let own_session = session_of(std::process::id());
        let is_daemon = |process: &Process| session_of(process.id.pid) != own_session;
        self.descendants
            .list(|process| process.is_helper() || (keeps_daemons && is_daemon(process)))
    }

    /// Whether nothing is left of it.
    pub fn is_over(&mut self) -> bool {
        self.status().is_some() && self.remaining().is_empty()
    }

    /// Sends `SIGTERM` to gpurun alone. As srun's parent it passes that on to the ranks, whereas
    /// srun itself would kill them.
    pub fn terminate_first_process(&mut self) {
        if self.status().is_none() {
            let _ = kill_process(self.pid, Signal::TERM);
        }
    }

    /// Sends `SIGTERM` to those of its processes that have not had it. Those outside its process
    /// group get it only once the first has ended, since a launcher tells its ranks itself.
    fn terminate(&mut self) {
        if self.status().is_none() {
            if !std::mem::replace(&mut self.is_cut_short, true) {
                let _ = kill_process_group(self.pid, Signal::TERM);
            }
            return;
        }
        for Process { id, .. } in self.remaining() {
            let was_in_group =
                self.is_cut_short && group_of(id.pid).and_then(to_pid) == Some(self.pid);
            if !was_in_group && self.told.insert(id) {
                signals::send(id.pid, libc::SIGTERM);
            }
        }
    }

    /// Asks all of it to end, and kills what is left after `grace`, or as soon as `is_urgent`.
    pub fn end(&mut self, grace: Duration, mut is_urgent: impl FnMut() -> bool) {
        poll(grace, || {
            self.terminate();
            (self.is_over() || is_urgent()).then_some(())
        });
        poll(KILL_WAIT, || {
            for process in self.remaining() {
                signals::send(process.id.pid, libc::SIGKILL);
            }
            self.is_over().then_some(())
        });
    }
}

/// `exit status 3`, or `killed by signal 9`.
pub fn describe_ending(status: ExitStatus) -> String {
    match status.signal() {
        Some(number) => format!("killed by signal {number}"),
        None => format!("exit status {}", status.code().unwrap_or(1)),
    }
}
