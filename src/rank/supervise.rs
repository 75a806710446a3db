//! A rank that stays as its program's parent.
//!
//! One that has started a sidecar does, or Slurm could end the step and kill the sidecar
//! outright. So does the one that reports its node's signals to `gpurun -n` in a Slurm job.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;

use crate::site::Identity;
use crate::sys::command;
use crate::sys::relay::Relay;
use crate::sys::sidecar::Sidecar;
use crate::sys::signals::{Received, Signals};

/// How long Slurm may take to signal us once it has signalled the program.
const SIGNAL_LAG: Duration = Duration::from_millis(50);

fn report_signal(identity: &Identity) -> Option<fn(Received)> {
    identity.launcher?.report_signal
}

/// Whether this rank tells the gpurun that `launched` it of the signals that Slurm sends.
pub fn reports_signals(identity: &Identity, launched: bool) -> bool {
    launched && report_signal(identity).is_some() && identity.local_rank == 0
}

/// Runs the program, and then waits for the sidecars. The flag is as for [`wait_for_end`].
pub fn run(
    identity: &Identity,
    launched: bool,
    program: &mut Command,
    sidecars: &mut [Sidecar],
    signals: &Signals,
) -> io::Result<(ExitStatus, bool)> {
    let mut child = signals.spawn(program, Signal::KILL)?;
    let slurmstepd = identity.launcher_pid.filter(|_| report_signal(identity).is_some());
    let reports = reports_signals(identity, launched);
    let report = |signal: Received| {
        if reports && slurmstepd.is_none_or(|pid| pid == signal.sender) {
            report_signal(identity).inspect(|report| report(signal));
        }
    };
    let status = Relay::start(slurmstepd).attend(&mut child, signals, report)?;
    if status.success() {
        return Ok((status, wait_for_end(sidecars, signals)));
    }
    if reports {
        // The program may have died of a signal that we have yet to see.
        command::poll(SIGNAL_LAG, || signals.pending()).into_iter().for_each(report);
    }
    // The launcher must hear of a failure promptly. The sidecars carry on without us.
    sidecars.iter_mut().for_each(Sidecar::release);
    let all_ended = || sidecars.iter_mut().all(Sidecar::has_ended).then_some(());
    command::poll(Duration::from_millis(500), all_ended);
    Ok((status, false))
}

/// Waits for the sidecars' end. Returns whether this rank may take more time yet.
pub fn wait_for_end(sidecars: &mut [Sidecar], signals: &Signals) -> bool {
    sidecars.iter_mut().for_each(Sidecar::release);
    sidecars.iter_mut().all(|sidecar| sidecar.wait_for_end(signals))
}
