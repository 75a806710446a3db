//! A sweep: its settings, and their results so far.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::candidate::Candidate;
use super::gpus;
use super::metric::Metric;
use super::program::TunedFiles;
use super::ranking::Ranking;
use crate::runs::Axis;
use crate::sys::command::quote;
use crate::sys::reason;
use crate::units::elapsed;

/// A sweep, with its results so far.
pub struct Sweep {
    pub axes: Vec<Axis>,
    pub entries: Vec<Candidate>,
    pub program: Vec<OsString>,
    /// The program's files, as the last run found them.
    pub files: TunedFiles,
    /// The first change of those.
    pub change: Option<ProgramChange>,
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
    Trouble(SweepTrouble),
}

/// Why a sweep cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum SweepTrouble {
    #[error("cannot start a run in {}: {}", quote(folder), reason(cause))]
    CannotStart { folder: PathBuf, cause: io::Error },
    #[error(
        "{} has been missing or not executable for {}, so the sweep ends; tune a copy of a program that you may rebuild",
        quote(file), elapsed(waited.as_secs_f64())
    )]
    ProgramGone { file: PathBuf, waited: Duration },
    #[error(
        "{file} has changed, and a setting that worked now fails, so the sweep ends; see {}",
        quote(log)
    )]
    ProgramBroken { file: String, log: PathBuf },
    #[error(
        "gpurun's executable has been replaced or removed, and no copy of it can be run from {}, so the sweep ends; start it again",
        quote(.0)
    )]
    GpurunGone(PathBuf),
}

/// That the program was rebuilt or edited between two runs.
#[derive(Serialize)]
pub struct ProgramChange {
    pub file: String,
    /// How many runs the earlier program had.
    pub after_runs: usize,
}

impl Sweep {
    /// Whether each setting had the same GPUs in all its runs, and those that had more also had all
    /// the GPUs of those with fewer. `None` if a run that counts has no report to tell.
    pub fn has_same_gpus(&self) -> Option<bool> {
        let sets: Vec<_> = self.entries.iter().map(Candidate::gpu_sets).collect();
        let are_steady = sets.iter().all(|own| own.len() <= 1);
        if !are_steady || !gpus::are_nested(sets.into_iter().flatten()) {
            return Some(false);
        }
        self.entries.iter().all(Candidate::knows_its_gpus).then_some(true)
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
