//! Passing signals on to children, so that each gets every signal exactly once.
//!
//! A terminal, mpirun and `kill -- -PGID` signal a whole process group, so the children have had
//! such a signal already. Linux does not tell the receiver whether a signal was for it alone. So
//! gpurun keeps a witness in its group, an idle process, and asks whether that got the signal too.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use libc::c_int;
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::command;
use super::process::{group_of, to_pid};
use super::sidecar::own_command;
use super::signals::{self, Received, Signals};
use super::socket::Channel;

pub use super::process::WITNESS;

/// How long a sender that signals processes one by one may take to reach the witness.
const SENDER_LAG: Duration = Duration::from_millis(10);
/// The same for the process that signals a whole job, which may have many.
const JOB_SIGNALLER_LAG: Duration = Duration::from_millis(100);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

struct Witness {
    process: Child,
    channel: Channel,
}

impl Witness {
    /// It inherits our signal mask, so it holds every signal from its first moment.
    fn start() -> io::Result<Witness> {
        let (channel, far_end) = Channel::pair()?;
        let process = own_command(WITNESS).arg0(WITNESS).stdin(far_end).spawn()?;
        Ok(Witness { process, channel })
    }

    fn has_seen(&mut self, signal: Received) -> io::Result<bool> {
        self.channel.send(&signal.number, ANSWER_TIMEOUT)?;
        let sender: Option<u32> = self.channel.receive(ANSWER_TIMEOUT)?;
        Ok(sender == Some(signal.sender))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let _ = self.process.kill();
            let _ = command::wait(&mut self.process, ANSWER_TIMEOUT);
        }
    }
}

/// The witness's work: say who sent the signal that it is asked about, until its parent has gone.
pub fn witness() -> io::Result<()> {
    let _ = rustix::thread::set_name(&CString::new(WITNESS)?);
    let mut channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    loop {
        match channel.receive::<c_int>(Duration::from_secs(3600)) {
            Ok(number) => {
                let signal = Signals::hold_only([number]).next(SENDER_LAG);
                channel.send(&signal.map(|signal| signal.sender), ANSWER_TIMEOUT)?;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return Ok(()),
        }
    }
}

/// Whom a signal's sender reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Only this process.
    Us,
    /// Our process group.
    Group,
    /// Every process of the job.
    Job,
}

impl Reach {
    /// Whether one of our descendants got the signal from its sender.
    pub fn includes(self, pid: u32) -> bool {
        self == Reach::Job
            || (self == Reach::Group && group_of(pid) == group_of(std::process::id()))
    }
}

/// Stands between a job's sender of signals and the children of this process.
pub struct Relay {
    /// Without one, every signal is passed on.
    witness: Option<Witness>,
    job_signaller: Option<u32>,
    /// The signal that is about to suspend the children.
    stop: Option<c_int>,
}

impl Relay {
    /// Call it with all signals held, once the children run. `job_signaller` is a process that
    /// signals either us alone or every process of the job, as slurmstepd does.
    pub fn start(job_signaller: Option<u32>) -> Relay {
        Relay { witness: Witness::start().ok(), job_signaller, stop: None }
    }

    /// Whom a signal reached. It can be asked only once for each.
    pub fn reach(&mut self, signal: Received) -> Reach {
        let is_from_job = Some(signal.sender) == self.job_signaller;
        let lag = if is_from_job { JOB_SIGNALLER_LAG } else { Duration::ZERO };
        let seen = self.witness.as_mut().and_then(|witness| {
            command::poll(lag, || {
                Some(witness.has_seen(signal)).filter(|seen| !matches!(seen, Ok(false)))
            })
        });
        if let Some(Err(_)) = seen {
            self.witness = None;
        }
        match seen {
            Some(Ok(true)) if is_from_job => Reach::Job,
            Some(Ok(true)) => Reach::Group,
            _ => Reach::Us,
        }
    }

    /// Passes a signal on to the children that have not had it.
    pub fn pass_on(&mut self, signal: Received, children: &[u32]) -> Reach {
        let reach = self.reach(signal);
        // The later signal has made the kernel discard the witness's copy, so its answer is void.
        if signal.is_undone() {
            return reach;
        }
        for &child in children.iter().filter(|&&child| !reach.includes(child)) {
            signal.repeat_to(child);
        }
        if signal.is_stop() {
            self.stop = Some(signal.number);
        } else if signal.number == libc::SIGCONT {
            self.stop = None;
        }
        reach
    }

    /// Suspends this process with its children, since the shell watches only us. Without a signal
    /// to us that happens only in a terminal, since whoever stopped a child may continue it alone.
    pub fn stop_with(&mut self, children: &[u32]) {
        if let Some(number) = self.stop.take_if(|_| children.iter().any(|&pid| is_stopped(pid))) {
            signals::submit_to(number);
        } else if children.iter().all(|&pid| is_stopped(pid)) && is_in_foreground() {
            signals::submit_to(libc::SIGTSTP);
        }
    }

    /// Passes signals on to one child for as long as it runs, and shows each to `observe`.
    pub fn attend(
        mut self,
        child: &mut Child,
        signals: &Signals,
        observe: impl Fn(Received),
    ) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // A SIGCONT that has woken us must reach the child before we look at it again.
            let first = signals.next(Duration::from_secs(1));
            for signal in first.into_iter().chain(std::iter::from_fn(|| signals.pending())) {
                self.pass_on(signal, &[child.id()]);
                observe(signal);
            }
            self.stop_with(&[child.id()]);
        }
    }
}

fn is_stopped(child: u32) -> bool {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    to_pid(child).is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_))))
}

fn is_in_foreground() -> bool {
    // SAFETY: neither call takes a pointer.
    std::fs::File::open("/dev/tty")
        .is_ok_and(|terminal| unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) == libc::getpgrp() })
}
