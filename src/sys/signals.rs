//! Being a parent that stays out of the way: signals go down, and exit statuses come up.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use libc::c_int;
use rustix::process::{Signal, getppid, set_parent_process_death_signal};

const FORWARDED: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// Holds signals back from the calling thread until [`Signals::next`] asks for them.
pub struct Signals {
    held: libc::sigset_t,
    before: libc::sigset_t,
}

/// A signal that arrived.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// Its number.
    pub number: c_int,
    /// A terminal signals its whole foreground group, so our children have it already.
    from_terminal: bool,
    sender: u32,
}

impl Received {
    /// Whether it asks us to end.
    pub fn is_fatal(self) -> bool {
        !matches!(self.number, libc::SIGUSR1 | libc::SIGUSR2)
    }

    /// Passes it on to a child that has not had it.
    pub fn forward(self, child: &Child) {
        if !self.from_terminal {
            send(child, self.number);
        }
    }
}

/// Signals a child that has not been waited for, so its pid is still its own.
pub fn send(child: &Child, number: c_int) {
    // SAFETY: kill takes no pointers.
    unsafe { libc::kill(child.id() as libc::pid_t, number) };
}

impl Signals {
    /// Starts holding the signals that launchers forward, and `SIGCHLD`.
    pub fn hold() -> Signals {
        let (mut held, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are initialised by the calls that they are passed to.
        unsafe {
            // With SIGCHLD ignored, as some launchers leave it, children could not be waited for.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::sigemptyset(held.as_mut_ptr());
            for number in FORWARDED.into_iter().chain([libc::SIGCHLD]) {
                libc::sigaddset(held.as_mut_ptr(), number);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, held.as_ptr(), before.as_mut_ptr());
            Signals { held: held.assume_init(), before: before.assume_init() }
        }
    }

    /// Waits for a signal. `None` means that a child has ended or the time has passed.
    pub fn next(&self, limit: Duration) -> Option<Received> {
        let timeout =
            libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        // SAFETY: all three pointers are valid, and all zeroes is a valid siginfo_t.
        let (number, info) = unsafe {
            (libc::sigtimedwait(&self.held, info.as_mut_ptr(), &timeout), info.assume_init())
        };
        let from_terminal = info.si_code == libc::SI_KERNEL && number != libc::SIGHUP;
        // SAFETY: every signal that we hold fills in this field, or leaves it zero.
        let sender = unsafe { info.si_pid() } as u32;
        FORWARDED.contains(&number).then_some(Received { number, from_terminal, sender })
    }

    /// A signal that has arrived already, whether or not a child has ended too.
    pub fn pending(&self) -> Option<Received> {
        self.next(Duration::ZERO).or_else(|| self.next(Duration::ZERO))
    }

    /// Starts a child with the signal mask that we inherited. It gets `orphaned` if we are killed.
    pub fn spawn(&self, command: &mut Command, orphaned: Signal) -> io::Result<Child> {
        let (before, parent) = (self.before, rustix::process::getpid());
        // SAFETY: the closure makes only async-signal-safe system calls.
        unsafe {
            command.pre_exec(move || {
                set_parent_process_death_signal(Some(orphaned))?;
                libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
                if getppid() == Some(parent) {
                    Ok(())
                } else {
                    Err(io::ErrorKind::Interrupted.into())
                }
            });
        }
        command.spawn()
    }

    /// Forwards signals to a child for as long as it runs, except those that `thorough` sends.
    pub fn attend(&self, child: &mut Child, thorough: Option<u32>) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if let Some(signal) =
                self.next(Duration::from_secs(1)).filter(|signal| Some(signal.sender) != thorough)
            {
                signal.forward(child);
            }
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // SAFETY: `before` is the mask that `hold` saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, std::ptr::null_mut()) };
    }
}

/// Dies of the signal that a child died of, so that our launcher reports it; else gives its status.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(number) = status.signal() {
        // Our core file would replace the child's.
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        }
    }
    shell_status(status)
}

/// An exit status as a shell reports it: 128 plus the signal for a process that was killed.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|number| 128 + number)).unwrap_or(1) as u8
}
