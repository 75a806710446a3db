//! `gpurun tune`: run a program under each of some settings, and rank them.
//!
//! The settings take turns, forwards in one round and backwards in the next, so that a machine
//! that warms up or fills with other work favours none of them.

mod grid;
mod metric;
mod ranking;
mod trial;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use grid::{Axis, Flag, Setting, settings};
pub use metric::Metric;
pub use ranking::Summary;
pub use trial::{Trial, log_in};

use crate::sys::command::quote;
use crate::sys::reason;
use crate::sys::signals::Signals;
use crate::units::mean;
use ranking::Noise;
use trial::Ending;

/// A sweep, with its results so far.
pub struct Sweep {
    pub axes: Vec<Axis>,
    pub entries: Vec<Entry>,
    pub program: Vec<OsString>,
    pub metric: Metric,
    pub warm_ups: usize,
    pub repeats: usize,
    /// How long one run may take, and all of them.
    pub timeout: Duration,
    pub budget: Option<Duration>,
    /// Where each run gets a folder.
    pub folder: PathBuf,
    /// Why it ended early.
    pub cut: Option<Cut>,
}

/// A setting with its runs.
pub struct Entry {
    pub setting: Setting,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cut {
    Budget,
    Signal(i32),
    /// No run could be started, for this reason.
    Trouble(String),
}

/// What a sweep tells as it goes. The number is the setting's.
pub enum Progress {
    /// Told every second, with how long this run has taken.
    Running(usize, Duration),
    Finished(usize),
}

/// How a setting did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Best,
    /// It cannot be told from the best.
    Tie,
    Worse,
    Failed,
    NotRun,
}

impl Entry {
    fn counted(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| !trial.warm_up && trial.value.is_some())
    }

    /// The run that failed. A setting is not run again after one.
    pub fn failure(&self) -> Option<&Trial> {
        self.trials.iter().find(|trial| trial.failure.is_some())
    }

    pub fn summary(&self) -> Option<Summary> {
        Summary::of(&self.counted().filter_map(|trial| trial.value).collect::<Vec<_>>())
    }

    /// The mean utilisation of its GPUs, in percent.
    pub fn busy(&self) -> Option<f64> {
        mean(self.counted().filter_map(|trial| trial.utilization_percent))
    }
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
        let Entry { setting, trials } = &self.entries[i];
        let expected = trials.iter().map(|trial| trial.seconds).reduce(f64::min).unwrap_or(0.0);
        if left.is_some_and(|left| left.as_secs_f64() <= expected) {
            return Err(Cut::Budget);
        }
        let folder = self.folder.join(format!("setting{}-run{}", i + 1, trials.len() + 1));
        let limit = left.map_or(self.timeout, |left| left.min(self.timeout));
        let (ending, seconds) =
            trial::run(&setting.flags, &self.program, &folder, limit, signals, &mut |time| {
                tell(self, Progress::Running(i, time))
            })
            .map_err(|error| {
                Cut::Trouble(format!(
                    "cannot start a run in {}: {}",
                    quote(&folder),
                    reason(&error)
                ))
            })?;
        let status = match ending {
            Ending::Exited(status) => Some(status),
            Ending::OutOfTime if limit == self.timeout => None,
            Ending::OutOfTime => return Err(Cut::Budget),
            Ending::Signalled(number) => return Err(Cut::Signal(number)),
        };
        // A batch system signals the run too, which may end before we look.
        if let Some(signal) =
            std::iter::from_fn(|| signals.pending()).find(|signal| signal.is_fatal())
        {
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

    /// The runs that are done, and those that there will be in all.
    pub fn progress(&self) -> (usize, usize) {
        let planned = |entry: &Entry| {
            if entry.failure().is_some() {
                entry.trials.len()
            } else {
                self.warm_ups + self.repeats
            }
        };
        (
            self.entries.iter().map(|entry| entry.trials.len()).sum(),
            self.entries.iter().map(planned).sum(),
        )
    }

    fn noise(&self) -> Noise {
        Noise::of(&self.entries.iter().filter_map(Entry::summary).collect::<Vec<_>>())
    }

    /// How much runs of one setting typically differ, as a share; `None` if none ran twice.
    pub fn scatter(&self) -> Option<f64> {
        self.noise().share
    }

    /// Whether two settings cannot be told apart.
    pub fn is_tie(&self, a: &Summary, b: &Summary) -> bool {
        self.noise().hides(a, b)
    }

    /// The settings from best to worst. One that has failed even once cannot be the best.
    pub fn ranking(&self) -> Vec<(&Entry, Standing)> {
        let sign = if self.metric.higher_is_better() { -1.0 } else { 1.0 };
        let sound = |entry: &Entry| entry.summary().filter(|_| entry.failure().is_none());
        let cost =
            |entry: &Entry| sound(entry).map_or(f64::INFINITY, |summary| summary.median * sign);
        let mut order: Vec<&Entry> = self.entries.iter().collect();
        order.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        let (best, noise) = (order.first().and_then(|entry| sound(entry)), self.noise());
        let standing = |place: usize, entry: &Entry| match sound(entry).zip(best) {
            Some(_) if place == 0 => Standing::Best,
            Some((own, best)) if noise.hides(&own, &best) => Standing::Tie,
            Some(_) => Standing::Worse,
            None if entry.failure().is_some() => Standing::Failed,
            None => Standing::NotRun,
        };
        let mut ranking: Vec<_> = order
            .into_iter()
            .enumerate()
            .map(|(place, entry)| (entry, standing(place, entry)))
            .collect();
        ranking.sort_by_key(|(_, standing)| *standing);
        ranking
    }
}
