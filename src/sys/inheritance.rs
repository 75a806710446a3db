//! The process state that gpurun has to change for itself, and that the user's program gets back.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use libc::{c_int, sighandler_t};

/// For gpurun a broken pipe is an error and not a signal, and children must leave a status.
const NEEDED: [(c_int, sighandler_t); 2] =
    [(libc::SIGPIPE, libc::SIG_IGN), (libc::SIGCHLD, libc::SIG_DFL)];

#[derive(Clone, Copy)]
struct Inherited {
    dispositions: [(c_int, sighandler_t); 2],
    mask: libc::sigset_t,
}

impl Inherited {
    fn apply(&self) {
        // SAFETY: the dispositions and the mask are those that this process had.
        unsafe {
            for (number, disposition) in self.dispositions {
                libc::signal(number, disposition);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
        }
    }
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// Sets the command's process up, and remembers what it replaces. The library never calls this.
pub fn prepare_process() {
    let mut mask = MaybeUninit::zeroed();
    // SAFETY: the pointers are a C string and a signal set, for which all zeroes is valid.
    let inherited = unsafe {
        // No file of ours may take the place of a closed standard stream. `open` gives the lowest
        // free descriptor, and it is closed again for the program.
        for _ in (0..3).filter(|&fd| libc::fcntl(fd, libc::F_GETFD) < 0) {
            libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), mask.as_mut_ptr());
        Inherited {
            dispositions: NEEDED.map(|(number, needed)| (number, libc::signal(number, needed))),
            mask: mask.assume_init(),
        }
    };
    INHERITED.get_or_init(|| inherited);
}

/// Makes a command start with the signal dispositions and mask that gpurun was started with.
pub fn restore(command: &mut Command) -> &mut Command {
    let Some(&inherited) = INHERITED.get() else { return command };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(move || {
            inherited.apply();
            Ok(())
        })
    }
}

/// The same for this process, which is about to become another program.
pub fn restore_here() {
    if let Some(inherited) = INHERITED.get() {
        inherited.apply();
    }
}

/// Whether gpurun was started with a signal ignored or blocked, as `nohup` does with `SIGHUP`.
pub fn is_muted(number: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: all zeroes is a valid action, and with a null new action nothing is changed.
    unsafe {
        libc::sigaction(number, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
            || INHERITED.get().is_some_and(|start| libc::sigismember(&start.mask, number) == 1)
    }
}
