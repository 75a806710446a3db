//! A rank that has started a companion stays as its program's parent. Otherwise Slurm could end
//! the step, and kill the companion outright, before its work is done.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;

use super::Identity;
use crate::launch::Launcher;
use crate::sys::command;
use crate::sys::companion::Companion;
use crate::sys::relay::Relay;
use crate::sys::signals::Signals;

/// Runs the program, and then sees the companions out. The flag is as for [`see_out`].
pub fn run(
    identity: &Identity,
    program: &mut Command,
    companions: &mut [Companion],
    signals: &Signals,
) -> io::Result<(ExitStatus, bool)> {
    let mut child = signals.spawn(program, Signal::KILL)?;
    let slurmstepd = identity.launcher_pid.filter(|_| identity.launcher == Some(Launcher::Srun));
    let status = Relay::start(slurmstepd).attend(&mut child, signals)?;
    if status.success() {
        return Ok((status, see_out(companions, signals)));
    }
    // The launcher must hear of a failure promptly. The companions carry on without us.
    companions.iter_mut().for_each(Companion::release);
    let all_ended = || companions.iter_mut().all(Companion::has_ended).then_some(());
    command::poll(Duration::from_millis(500), all_ended);
    Ok((status, false))
}

/// Waits for the companions' end. Returns whether this rank may take more time yet.
pub fn see_out(companions: &mut [Companion], signals: &Signals) -> bool {
    companions.iter_mut().for_each(Companion::release);
    companions.iter_mut().all(|companion| companion.see_out(signals))
}
