//! A rank that stays as its program's parent.
//!
//! One that has started a sidecar does, or Slurm could end the step and kill the sidecar
//! outright. So does the one that reports its node's signals to `gpurun -n` in a Slurm job,
//! and any that labels its program's output.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;

use super::output::ProgramOutput;
use crate::options::variables::TASK_NUMBER;
use crate::site::Job;
use crate::sys::command;
use crate::sys::label::Labeller;
use crate::sys::relay::Relay;
use crate::sys::sidecar::Sidecar;
use crate::sys::signals::{Received, Signals};

/// How long Slurm may take to signal us once it has signalled the program.
const SIGNAL_LAG: Duration = Duration::from_millis(50);
/// How long the program's last lines may take although this rank has been told to end.
const OUTPUT_LAG: Duration = Duration::from_secs(1);

/// A program that has ended under its rank.
pub struct Supervised {
    /// How it ended.
    pub status: ExitStatus,
    /// The sidecars that this rank had started.
    pub sidecars: Vec<Sidecar>,
    /// The signals, which are still held. `None` if the launcher must hear of the end at once.
    pub signals: Option<Signals>,
    /// Why some of its labelled lines could not be written.
    pub output_loss: Option<io::Error>,
}

/// Whether this rank has to stay as its program's parent.
pub fn is_needed(job: &Job, sidecars: &[Sidecar]) -> bool {
    !sidecars.is_empty() || signal_reporter(job).is_some()
}

/// For the one rank of a node that tells `gpurun -n` of the launcher's signals: how it does that.
fn signal_reporter(job: &Job) -> Option<fn(Received)> {
    if job.launched && job.identity.local_rank == 0 {
        job.identity.launcher?.report_signal
    } else {
        None
    }
}

/// Runs the program, and then waits for the sidecars.
#[cold]
pub fn run(
    job: &Job,
    mut program: Command,
    output: ProgramOutput,
    mut sidecars: Vec<Sidecar>,
) -> io::Result<Supervised> {
    let signals = Signals::hold();
    let labellers = output.connect(&mut program)?;
    let mut child = signals.spawn(&mut program, Signal::KILL)?;
    // It holds the program's ends of the labellers' streams.
    drop(program);
    let signals_whole_job =
        job.identity.launcher.is_some_and(|launcher| launcher.report_signal.is_some());
    let job_signaller = if signals_whole_job { job.identity.launcher_pid } else { None };
    let reporter = signal_reporter(job);
    let report = |signal: Received| {
        if let Some(report) = reporter
            && job_signaller.is_none_or(|pid| pid == signal.sender)
        {
            report(signal);
        }
    };
    let status = Relay::start(job_signaller).attend(&mut child, &signals, report)?;
    sidecars.iter_mut().for_each(|sidecar| sidecar.tell_status(status));
    let is_told_to_end = !wait_for_output(&labellers, status, &signals, report);
    let output_loss = labellers.into_iter().find_map(Labeller::loss);
    let is_failure = !status.success() || is_told_to_end;
    // The program may have ended on a signal that we have yet to see. A farm has to know of that
    // even if the status is 0.
    if reporter.is_some()
        && (is_failure || job.env.has(TASK_NUMBER))
        && let Some(signal) = command::poll(SIGNAL_LAG, || signals.pending())
    {
        report(signal);
    }
    if !is_failure && wait_for_sidecars(&mut sidecars, &signals) {
        return Ok(Supervised { status, sidecars, signals: Some(signals), output_loss });
    }
    // This rank has failed or is told to end, so the sidecars get only a moment to finish. After
    // that they carry on without us.
    sidecars.iter_mut().for_each(Sidecar::release);
    let all_ended = || sidecars.iter_mut().all(Sidecar::has_ended).then_some(());
    command::poll(Duration::from_millis(500), all_ended);
    Ok(Supervised { status, sidecars, signals: None, output_loss })
}

/// Waits until the program's last lines have been passed on, which takes as long as their reader
/// does. Returns false if this rank is told to end first, or its program was.
fn wait_for_output(
    labellers: &[Labeller],
    status: ExitStatus,
    signals: &Signals,
    report: impl Fn(Received),
) -> bool {
    labellers.iter().for_each(Labeller::note_childs_end);
    let are_done = || labellers.iter().all(Labeller::has_finished).then_some(());
    while command::poll(OUTPUT_LAG, are_done).is_none() {
        let signal = signals.pending().inspect(|&signal| report(signal));
        if status.signal().is_some() || signal.is_some_and(Received::is_fatal) {
            return false;
        }
    }
    true
}

/// Waits for the sidecars' end. Returns false if this rank is told to end first.
pub fn wait_for_sidecars(sidecars: &mut [Sidecar], signals: &Signals) -> bool {
    sidecars.iter_mut().for_each(Sidecar::release);
    sidecars.iter_mut().all(|sidecar| sidecar.wait_for_end(signals))
}
