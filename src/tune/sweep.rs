//! Running all settings.
//!
//! They take turns, forwards in one round and backwards in the next, so that a machine that warms
//! up or fills with other work favours none of them.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::candidate::Candidate;
use super::metric::Metric;
use super::process::{self, Ending};
use super::ranking::Ranking;
use super::trial::Trial;
use crate::runs::Axis;
use crate::sys::command::quote;
use crate::sys::reason;
use crate::sys::signals::Signals;

/// A sweep, with its results so far.
pub struct Sweep {
    pub axes: Vec<Axis>,
    pub entries: Vec<Candidate>,
    pub program: Vec<OsString>,
    pub metric: Metric,
    pub warm_ups: usize,
    pub repeats: usize,
    /// How long one run may take.
    pub timeout: Duration,
    /// How long all of them may take.
    pub budget: Option<Duration>,
    /// Where each run gets a folder.
    pub folder: PathBuf,
    /// Why it ended early.
    pub cut: Option<Cut>,
}

/// Why a sweep ended early.
#[derive(Debug)]
pub enum Cut {
    Budget,
    Signal(i32),
    Trouble(CannotStartRun),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot start a run in {}: {}", quote(folder), reason(cause))]
pub struct CannotStartRun {
    folder: PathBuf,
    cause: io::Error,
}

/// What a sweep tells as it goes. The number is the setting's.
pub enum Progress {
    /// Told every second, with how long this run has taken.
    Running(usize, Duration),
    Finished(usize),
}

impl Sweep {
    /// Runs it to its end, the budget's, or a signal.
    pub fn run(&mut self, tell: &mut dyn FnMut(&Sweep, Progress)) {
        let (signals, start) = (Signals::hold_endings(), Instant::now());
        let count = self.entries.len();
        for round in 0..self.repeats {
            for i in (0..count).map(|i| if round % 2 == 0 { i } else { count - 1 - i }) {
                while self.entries[i].failure().is_none()
                    && self.entries[i].trials.len() <= self.warm_ups + round
                {
                    let left = self.budget.map(|budget| budget.saturating_sub(start.elapsed()));
                    if let Err(cut) = self.try_once(i, left, &signals, tell) {
                        self.cut = Some(cut);
                        return;
                    }
                }
            }
        }
    }

    fn try_once(
        &mut self,
        i: usize,
        left: Option<Duration>,
        signals: &Signals,
        tell: &mut dyn FnMut(&Sweep, Progress),
    ) -> Result<(), Cut> {
        let Candidate { setting, trials } = &self.entries[i];
        let expected = trials.iter().map(|trial| trial.seconds).reduce(f64::min).unwrap_or(0.0);
        if left.is_some_and(|left| left.as_secs_f64() <= expected) {
            return Err(Cut::Budget);
        }
        let folder = self.folder.join(format!("setting{}-run{}", i + 1, trials.len() + 1));
        let limit = left.map_or(self.timeout, |left| left.min(self.timeout));
        let mut tick = |time| tell(self, Progress::Running(i, time));
        let (ending, seconds) =
            process::run(&setting.flags, &self.program, &folder, limit, signals, &mut tick)
                .map_err(|cause| Cut::Trouble(CannotStartRun { folder: folder.clone(), cause }))?;
        let status = match ending {
            Ending::Exited(status) => Some(status),
            Ending::OutOfTime if limit == self.timeout => None,
            Ending::OutOfTime => return Err(Cut::Budget),
            Ending::Signalled(number) => return Err(Cut::Signal(number)),
        };
        // A batch system signals the run too, which may end before we look.
        let mut pending = std::iter::from_fn(|| signals.pending());
        if let Some(signal) = pending.find(|signal| signal.is_fatal()) {
            return Err(Cut::Signal(signal.number));
        }
        let trial = Trial {
            warm_up: trials.len() < self.warm_ups,
            ..Trial::read(&folder, status, seconds, &self.metric)
        };
        self.entries[i].trials.push(trial);
        tell(self, Progress::Finished(i));
        Ok(())
    }

    pub fn runs_done(&self) -> usize {
        self.entries.iter().map(|candidate| candidate.trials.len()).sum()
    }

    /// How many runs there will be in all. A setting that has failed gets no more.
    pub fn runs_planned(&self) -> usize {
        let planned = |candidate: &Candidate| match candidate.failure() {
            Some(_) => candidate.trials.len(),
            None => self.warm_ups + self.repeats,
        };
        self.entries.iter().map(planned).sum()
    }

    pub fn ranking(&self) -> Ranking<'_> {
        Ranking::of(&self.entries, &self.metric)
    }
}
