//! The rank that started an MPS daemon stays as its program's parent. Otherwise Slurm could end
//! the step, and kill the daemon outright, before it has been asked to stop.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;

use super::Identity;
use crate::launch::Launcher;
use crate::mps::Keeper;
use crate::sys::command;
use crate::sys::signals::Signals;

/// Runs the program, and then sees the daemon out.
pub fn run(identity: &Identity, program: &mut Command, keeper: Keeper) -> io::Result<ExitStatus> {
    let signals = Signals::hold();
    let mut child = signals.spawn(program, Signal::KILL)?;
    // These launchers signal all of a rank's processes, so the program has had the signal already.
    let thorough =
        matches!(identity.launcher, Some(Launcher::Srun | Launcher::OpenMpi | Launcher::Hydra));
    let status = signals.attend(&mut child, identity.launcher_pid.filter(|_| thorough))?;
    if status.success() {
        see_out(keeper);
    } else {
        // The launcher must hear of a failure promptly. The keeper carries on without us.
        command::wait(&mut keeper.release(), Duration::from_millis(500))?;
    }
    Ok(status)
}

/// Waits until the daemon has been stopped, or we are told to end. That lasts as long as the other
/// ranks' programs, which the launcher waits for anyway.
pub fn see_out(keeper: Keeper) {
    let signals = Signals::hold();
    let mut keeper = keeper.release();
    while matches!(keeper.try_wait(), Ok(None))
        && !signals.next(Duration::from_secs(1)).is_some_and(|signal| signal.is_fatal())
    {}
}
