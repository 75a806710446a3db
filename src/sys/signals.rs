//! Receiving signals without a handler, and ending the way that a child did.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGUSR1,
    SIGUSR2, SIGWINCH, SIGXCPU, c_int,
};
use rustix::process::{Signal, getppid, set_parent_process_death_signal};

use super::inheritance;

const ENDINGS: [c_int; 5] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU];
const STOPS: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
const HARMLESS: [c_int; 4] = [SIGCHLD, SIGCONT, SIGURG, SIGWINCH];

/// How long after a signal such as `SIGUSR1` ranks may still be saving their state.
pub const SAVING_TIME: Duration = Duration::from_secs(300);

/// Signals that wait until [`Signals::next`] asks for them. They stay held for the rest of the
/// process's life, so that one which comes as the program ends cannot replace its exit status.
pub struct Signals(libc::sigset_t);

/// A signal that arrived.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// Its number.
    pub number: c_int,
    /// The process that sent it; 0 for the kernel.
    pub sender: u32,
    /// What `sigqueue` attached to it.
    value: Option<libc::sigval>,
}

impl Received {
    /// Whether it asks the job to end.
    pub fn is_fatal(self) -> bool {
        ENDINGS.contains(&self.number) && !inheritance::is_muted(self.number)
    }

    /// Whether a program might take it as the cue to save its state and exit.
    pub fn may_end_program(self) -> bool {
        !self.is_stop() && !HARMLESS.contains(&self.number) && !inheritance::is_muted(self.number)
    }

    /// Whether it suspends a process, as Ctrl-Z does.
    pub fn is_stop(self) -> bool {
        STOPS.contains(&self.number)
    }

    /// Whether a held signal that undoes it has arrived since: SIGCONT after a stop, or the reverse.
    pub fn is_undone(self) -> bool {
        match self.number {
            SIGCONT => STOPS.into_iter().any(is_pending),
            _ => self.is_stop() && is_pending(SIGCONT),
        }
    }

    /// Sends the same signal to a process.
    pub fn repeat_to(self, pid: u32) {
        match self.value {
            // SAFETY: the value is only copied to the receiver.
            Some(value) => _ = unsafe { libc::sigqueue(pid as libc::pid_t, self.number, value) },
            None => send(pid, self.number),
        }
    }
}

/// Signals one process.
pub fn send(pid: u32, number: c_int) {
    // SAFETY: kill takes no pointers.
    unsafe { libc::kill(pid as libc::pid_t, number) };
}

fn set_of(numbers: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: all zeroes is a valid set. The C library refuses the numbers that it reserves.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for number in numbers {
            libc::sigaddset(set.as_mut_ptr(), number);
        }
        set.assume_init()
    }
}

fn is_pending(number: c_int) -> bool {
    let mut pending = set_of([]);
    // SAFETY: the first call writes one set, and the second reads it.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, number) == 1 }
}

fn change_mask(how: c_int, set: &libc::sigset_t) {
    // SAFETY: it reads one set.
    unsafe { libc::pthread_sigmask(how, set, std::ptr::null_mut()) };
}

impl Signals {
    /// Holds every signal that can be caught.
    pub fn hold() -> Signals {
        Signals::hold_only(1..=libc::SIGRTMAX())
    }

    /// Holds the signals that end a job or warn of its end. Ctrl-Z and the rest act as usual.
    pub fn hold_endings() -> Signals {
        Signals::hold_only(ENDINGS.into_iter().chain([SIGUSR1, SIGUSR2, SIGCHLD]))
    }

    /// Holds these signals, besides any that are held already, and waits only for these.
    pub fn hold_only(numbers: impl IntoIterator<Item = c_int>) -> Signals {
        let set = set_of(numbers);
        change_mask(libc::SIG_BLOCK, &set);
        Signals(set)
    }

    /// Waits for a signal. `None` means that a child has ended or stopped, or the time has passed.
    pub fn next(&self, limit: Duration) -> Option<Received> {
        let timeout =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all three pointers are valid, and all zeroes is a valid siginfo_t.
        let (number, info) = unsafe {
            (libc::sigtimedwait(&self.0, info.as_mut_ptr(), &timeout), info.assume_init())
        };
        // SAFETY: both fields are plain numbers, whichever member of the union was written.
        let (pid, value) = unsafe { (info.si_pid() as u32, info.si_value()) };
        let from_kernel = info.si_code > 0;
        // A write of our own to a closed pipe gives a SIGPIPE from ourselves.
        let is_our_own = if from_kernel { number == SIGCHLD } else { pid == std::process::id() };
        if number < 0 || is_our_own {
            return None;
        }
        Some(Received {
            number,
            sender: if from_kernel { 0 } else { pid },
            value: (info.si_code == libc::SI_QUEUE).then_some(value),
        })
    }

    /// A signal that has arrived already, whether or not a child has ended too.
    pub fn pending(&self) -> Option<Received> {
        self.next(Duration::ZERO).or_else(|| self.next(Duration::ZERO))
    }

    /// Starts a child with the signals that we inherited. It gets `orphaned` if we are killed.
    pub fn spawn(&self, command: &mut Command, orphaned: Signal) -> io::Result<Child> {
        let parent = rustix::process::getpid();
        // SAFETY: the closure makes only async-signal-safe system calls.
        unsafe {
            inheritance::restore(command).pre_exec(move || {
                set_parent_process_death_signal(Some(orphaned))?;
                if getppid() == Some(parent) {
                    Ok(())
                } else {
                    Err(io::ErrorKind::Interrupted.into())
                }
            });
        }
        command.spawn()
    }
}

/// Lets a held signal take its default action on this process: it ends, or stops until continued.
pub fn submit_to(number: c_int) {
    let set = set_of([number]);
    // SAFETY: neither call takes a pointer.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
    }
    change_mask(libc::SIG_UNBLOCK, &set);
    change_mask(libc::SIG_BLOCK, &set);
}

/// Dies of the signal that a child died of, so that our launcher reports it; else gives its status.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(number) = status.signal() {
        // Our core file would replace the child's.
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        submit_to(number);
    }
    shell_status(status)
}

/// An exit status as a shell reports it: 128 plus the signal for a process that was killed.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8
}
