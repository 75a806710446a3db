//! Running all settings.
//!
//! They take turns, forwards in one round and backwards in the next, so that a machine that warms
//! up or fills with other work favours none of them.

use std::path::Path;
use std::time::{Duration, Instant};

use super::candidate::Candidate;
use super::gpus::FavouredGpus;
use super::process::{self, Ending};
use super::sweep::{Cut, ProgramChange, Sweep, SweepTrouble};
use super::trial::Trial;
use crate::runs::OwnExecutable;
use crate::sys::command::quote;
use crate::sys::signals::Signals;

/// How long a program that is being rebuilt may be missing.
const REBUILD_TIME: Duration = Duration::from_secs(15);
/// A program that has not changed for this long is taken to be written.
const SETTLING_TIME: Duration = Duration::from_millis(300);
/// How often a run is made again that failed while its program or gpurun was being replaced.
const MAX_RESTARTS: usize = 2;

/// What a sweep tells as it goes. The number is the setting's.
pub enum Progress {
    /// Told every second, with how long this run has taken.
    Running(usize, Duration),
    Finished(usize),
}

/// Runs a sweep to its end, the budget's, or a signal.
pub fn run(sweep: &mut Sweep, tell: &mut dyn FnMut(&Sweep, Progress)) {
    let (signals, gpurun) = (Signals::hold_endings(), OwnExecutable::new(&sweep.folder));
    let (start, favoured) = (Instant::now(), FavouredGpus::default());
    sweep.cut = SweepRunner { sweep, tell, signals, start, gpurun, favoured }.run_all().err();
}

/// What a sweep has only while it runs.
struct SweepRunner<'a> {
    sweep: &'a mut Sweep,
    tell: &'a mut dyn FnMut(&Sweep, Progress),
    signals: Signals,
    start: Instant,
    gpurun: OwnExecutable,
    favoured: FavouredGpus,
}

impl SweepRunner<'_> {
    fn run_all(&mut self) -> Result<(), Cut> {
        let count = self.sweep.entries.len();
        for round in 0..self.sweep.repeats {
            for i in (0..count).map(|i| if round % 2 == 0 { i } else { count - 1 - i }) {
                while self.sweep.entries[i].failure().is_none()
                    && self.sweep.entries[i].trials.len() <= self.sweep.warm_ups + round
                {
                    let trial = self.trial(i)?;
                    let candidate = &mut self.sweep.entries[i];
                    if let Some(gpus) = &trial.gpus {
                        self.favoured.add(&candidate.setting.flags, gpus);
                    }
                    candidate.trials.push(trial);
                    (self.tell)(self.sweep, Progress::Finished(i));
                }
            }
        }
        Ok(())
    }

    /// The next run of a setting. A failure that is not the setting's would cost it its results.
    fn trial(&mut self, i: usize) -> Result<Trial, Cut> {
        let mut restarts = 0;
        loop {
            self.await_program()?;
            let gpurun = self.gpurun.for_run().to_owned();
            let trial = self.run_once(i, &gpurun)?;
            if trial.failure.is_none() {
                return Ok(trial);
            }
            let folder = self.sweep.folder.join(&trial.folder);
            let is_disturbed =
                self.gpurun.for_run() != gpurun || self.sweep.files.now() != self.sweep.files;
            if is_disturbed && restarts < MAX_RESTARTS {
                restarts += 1;
                let _ = std::fs::remove_dir_all(folder);
                continue;
            }
            let has_worked = !self.sweep.entries[i].trials.is_empty();
            return match &self.sweep.change {
                _ if self.gpurun.is_lost() => {
                    Err(Cut::Trouble(SweepTrouble::GpurunGone(self.sweep.folder.clone())))
                }
                Some(change) if has_worked => Err(Cut::Trouble(SweepTrouble::ProgramBroken {
                    file: change.file.clone(),
                    log: process::log_in(&folder),
                })),
                _ => Ok(trial),
            };
        }
    }

    /// If the program has changed, notes that, and waits until all of it is there.
    fn await_program(&mut self) -> Result<(), Cut> {
        let (start, before) = (Instant::now(), self.sweep.files.clone());
        loop {
            let now = self.sweep.files.now();
            let is_settled = now == std::mem::replace(&mut self.sweep.files, now.clone());
            let is_overdue = start.elapsed() > REBUILD_TIME;
            match now.missing() {
                None if is_settled || is_overdue => break,
                Some(path) if is_overdue => {
                    return Err(Cut::Trouble(SweepTrouble::ProgramGone {
                        file: path.to_owned(),
                        waited: REBUILD_TIME,
                    }));
                }
                _ if self.time_left() == Some(Duration::ZERO) => return Err(Cut::Budget),
                _ => {}
            }
            if let Some(signal) = self.signals.next(SETTLING_TIME)
                && signal.is_fatal()
            {
                return Err(Cut::Signal(signal.number));
            }
        }
        let after_runs = self.sweep.runs_done();
        if let Some(file) = self.sweep.files.changed_since(&before)
            && after_runs > 0
        {
            self.sweep.change.get_or_insert(ProgramChange { file: quote(file), after_runs });
        }
        Ok(())
    }

    fn time_left(&self) -> Option<Duration> {
        self.sweep.budget.map(|budget| budget.saturating_sub(self.start.elapsed()))
    }

    fn run_once(&mut self, i: usize, gpurun: &Path) -> Result<Trial, Cut> {
        let (sweep, left) = (&*self.sweep, self.time_left());
        let Candidate { setting, trials } = &sweep.entries[i];
        let expected = trials.iter().map(|trial| trial.seconds).reduce(f64::min).unwrap_or(0.0);
        if left.is_some_and(|left| left.as_secs_f64() <= expected) {
            return Err(Cut::Budget);
        }
        let folder = sweep.folder.join(format!("setting{}-run{}", i + 1, trials.len() + 1));
        let limit = left.map_or(sweep.timeout, |left| left.min(sweep.timeout));
        let mut flags = setting.flags.clone();
        flags.extend(self.favoured.flag(&setting.flags));
        let mut tick = |time| (self.tell)(sweep, Progress::Running(i, time));
        let (ending, seconds) =
            process::run(gpurun, &flags, &sweep.program, &folder, limit, &self.signals, &mut tick)
                .map_err(|cause| {
                    Cut::Trouble(SweepTrouble::CannotStart { folder: folder.clone(), cause })
                })?;
        let status = match ending {
            Ending::Exited(status) => Some(status),
            Ending::OutOfTime if limit == sweep.timeout => None,
            Ending::OutOfTime => return Err(Cut::Budget),
            Ending::Signalled(number) => return Err(Cut::Signal(number)),
        };
        // A batch system signals the run too, which may end before we look.
        let mut pending = std::iter::from_fn(|| self.signals.pending());
        if let Some(signal) = pending.find(|signal| signal.is_fatal()) {
            return Err(Cut::Signal(signal.number));
        }
        let warm_up = trials.len() < sweep.warm_ups;
        Ok(Trial { warm_up, ..Trial::read(&folder, status, seconds, &sweep.metric) })
    }
}
