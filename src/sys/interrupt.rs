//! Lets a program that calls the library end a wait early, as Python does on Ctrl-C.

use std::cell::Cell;
use std::io;
use std::time::{Duration, Instant};

/// The caller's function. A result other than 0 ends the wait.
pub type Hook = unsafe extern "C" fn() -> std::ffi::c_int;

const INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

/// Does `work` with waits on this thread asking `hook` whether to go on.
///
/// # Safety
/// `hook` must be safe to call until this returns.
pub unsafe fn with_hook<T>(hook: Option<Hook>, work: impl FnOnce() -> T) -> T {
    struct Reset(Option<Hook>);
    impl Drop for Reset {
        fn drop(&mut self) {
            HOOK.set(self.0);
        }
    }
    let _reset = Reset(HOOK.replace(hook));
    work()
}

/// Does `work` without asking the caller. It is for short exchanges that other ranks depend on.
pub fn suspended<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: there is no hook to call.
    unsafe { with_hook(None, work) }
}

/// How much of the time until `deadline` may pass before the caller is asked again. The error is
/// that it wants no more waiting.
pub fn next_slice(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    let Some(hook) = HOOK.get() else { return Ok(left) };
    // SAFETY: as the caller of `with_hook` vouches.
    if unsafe { hook() } != 0 {
        return Err(io::Error::new(io::ErrorKind::Interrupted, "the wait was interrupted"));
    }
    Ok(left.min(INTERVAL))
}

/// Sleeps, unless interrupted.
pub fn sleep(time: Duration) -> io::Result<()> {
    let deadline = Instant::now() + time;
    while Instant::now() < deadline {
        std::thread::sleep(next_slice(deadline)?);
    }
    Ok(())
}
