//! Watching the local launcher's ranks until they end, and ending them when one fails.

use std::collections::HashSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, wait};

use crate::sys::command::poll;
use crate::sys::descendants::Descendants;
use crate::sys::process::{Process, ProcessId};
use crate::sys::relay::{Reach, Relay};
use crate::sys::signals::{self, Received, SAVING_TIME, Signals, shell_status};

/// How long ranks get to end by themselves after another has failed.
const GRACE: Duration = Duration::from_secs(3);

/// A signal from the user that may make the ranks save their state and exit.
#[derive(Clone, Copy)]
struct Cue {
    signal: Received,
    reach: Reach,
    time: Instant,
}

pub struct Supervisor {
    /// The ranks that still run.
    ranks: Vec<u32>,
    /// The status of the first rank that failed, or 0.
    status: u8,
    relay: Relay,
    descendants: Descendants,
    cue: Option<Cue>,
    /// When the job's processes were sent `SIGTERM` because a rank had failed.
    terminated_at: Option<Instant>,
    /// The processes without a rank that have been told of the cue.
    told: HashSet<ProcessId>,
}

impl Supervisor {
    /// With a `status` other than 0 the job has failed already.
    pub fn new(ranks: Vec<u32>, descendants: Descendants, status: u8) -> Supervisor {
        Supervisor {
            ranks,
            status,
            relay: Relay::start(None),
            descendants,
            cue: None,
            terminated_at: None,
            told: HashSet::new(),
        }
    }

    /// Returns the job's status once every rank has ended.
    pub fn run(mut self, signals: &Signals) -> u8 {
        loop {
            self.reap();
            // A rank that got a signal from the same sender may have exited before we saw ours.
            while let Some(signal) = signals.pending() {
                self.pass_on(signal);
            }
            self.cue.take_if(|cue| !cue.signal.is_fatal() && cue.time.elapsed() > SAVING_TIME);
            if self.ranks.is_empty() {
                self.clear_up();
                // A shell leaves its loop on Ctrl-C only if the command has died of that.
                let is_interrupt = |cue: Cue| cue.signal.number == libc::SIGINT;
                if self.cue.is_some_and(is_interrupt) && self.status == 128 + libc::SIGINT as u8 {
                    signals::submit_to(libc::SIGINT);
                }
                return self.status;
            }
            match self.cue {
                _ if self.status == 0 => {}
                Some(cue) => self.tell_orphans(cue),
                None => self.terminate(),
            }
            self.relay.stop_with(&self.ranks);
            if let Some(signal) = signals.next(Duration::from_millis(500)) {
                self.pass_on(signal);
            }
        }
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, ending))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get() as u32;
            let Some(place) = self.ranks.iter().position(|&rank| rank == pid) else { continue };
            self.ranks.swap_remove(place);
            if self.status == 0 {
                self.status = shell_status(ExitStatus::from_raw(ending.as_raw()));
            }
        }
    }

    fn pass_on(&mut self, signal: Received) {
        let reach = self.relay.pass_on(signal, &self.ranks);
        let is_ending = self.cue.is_some_and(|cue| cue.signal.is_fatal());
        if signal.is_fatal() || (signal.may_end_program() && !is_ending) {
            self.cue = Some(Cue { signal, reach, time: Instant::now() });
        }
    }

    /// What the ranks have left behind. Helpers end by themselves, once they have cleaned up.
    fn orphans(&self) -> Vec<Process> {
        self.descendants.list(|process| self.ranks.contains(&process.id.pid) || process.is_helper())
    }

    /// A script that died of the user's signal did not pass it on to the program that it started.
    fn tell_orphans(&mut self, cue: Cue) {
        for orphan in self.orphans().into_iter().filter(|orphan| self.told.insert(orphan.id)) {
            // A shell makes its background commands ignore Ctrl-C.
            if orphan.ignores(cue.signal.number) {
                signals::send(orphan.id.pid, libc::SIGTERM);
            } else if !cue.reach.includes(orphan.id.pid) {
                cue.signal.repeat_to(orphan.id.pid);
            }
        }
    }

    /// Sends `SIGTERM` to all of the job's processes the first time, and `SIGKILL` after the grace.
    fn terminate(&mut self) {
        let number = match self.terminated_at {
            None => libc::SIGTERM,
            Some(time) if time.elapsed() > GRACE => libc::SIGKILL,
            Some(_) => return,
        };
        self.terminated_at.get_or_insert_with(Instant::now);
        let processes = self.descendants.list(Process::is_sidecar);
        let mut pids: Vec<u32> = processes.iter().map(|process| process.id.pid).collect();
        // /proc may hide a rank, for example one that runs a setuid program.
        let hidden: Vec<u32> = self.ranks.iter().copied().filter(|r| !pids.contains(r)).collect();
        pids.extend(hidden);
        pids.into_iter().for_each(|pid| signals::send(pid, number));
    }

    /// After a failure nothing is left running. After the user's signal nothing is killed, and a
    /// job that succeeded keeps what it has put in the background.
    fn clear_up(&mut self) {
        match self.cue {
            Some(cue) if cue.signal.is_fatal() || self.status != 0 => {
                self.tell_orphans(cue);
                poll(GRACE, || self.orphans().is_empty().then_some(()));
            }
            None if self.status != 0 => {
                poll(GRACE * 2, || {
                    self.terminate();
                    self.orphans().is_empty().then_some(())
                });
            }
            _ => {}
        }
    }
}
