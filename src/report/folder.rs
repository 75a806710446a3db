//! Finding the recordings of one run among those of many, and waiting for them to be finished.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::saved::{SavedRecording, UnreadableRecording};
use crate::fault::Fault;
use crate::sample::{self, NODES, Recording};
use crate::sys;
use crate::sys::command::quote;
use crate::sys::socket::IO_TIMEOUT;

const MAX_FILES: usize = 8192;
/// The nodes of one run start within this many seconds of each other.
const START_SPREAD: u64 = 600;
/// How much their clocks may differ, with the end that a killed sampler has not saved.
const SLACK: f64 = 35.0;

/// The recordings of one run.
pub struct RecordedRun {
    /// In the order of their ranks. There is at least one.
    pub saved: Vec<SavedRecording>,
    /// How many files are of other runs.
    pub others: usize,
    /// The files that may be of this run and cannot be used.
    pub unreadable: Vec<UnreadableRecording>,
}

/// The recordings in a report's folder, or in its `nodes`.
fn list(folder: &Path) -> Vec<PathBuf> {
    let nodes = folder.join(NODES);
    let mut files = sys::list_dir(if nodes.is_dir() { &nodes } else { folder });
    files.retain(|file| file.extension().is_some_and(|end| end == "json") && file.is_file());
    files
}

/// The recordings that a user means by the name of a folder or a file.
fn named_by(path: &Path) -> Result<Vec<PathBuf>, Fault> {
    let files = if path.is_file() { vec![path.to_owned()] } else { list(path) };
    if files.is_empty() {
        let cause = if path.exists() { "holds no recording" } else { "does not exist" };
        let fix = "name the folder that a run with --report wrote";
        return Err(Fault::usage(format!("{} {cause}; {fix}", quote(path))));
    }
    Ok(files)
}

/// Whether two files' names allow that they are of one run.
fn started_together(a: &Path, b: &Path) -> bool {
    let start = |path| sample::parse_name(path).map(|(started, _)| started);
    start(a).zip(start(b)).is_none_or(|(a, b)| a.abs_diff(b) <= START_SPREAD)
}

/// Whether the rank that owns this recording is the one to speak for the run.
pub fn leads(own: &Path) -> bool {
    let first_rank = |path: &Path| sample::parse_name(path).map_or(usize::MAX, |(_, rank)| rank);
    let is_ahead =
        |other: &PathBuf| started_together(own, other) && first_rank(other) < first_rank(own);
    first_rank(own) == 0 || !list(&own.with_file_name("")).iter().any(is_ahead)
}

impl RecordedRun {
    /// The newest run in some folders and files.
    pub fn newest(paths: &[PathBuf]) -> Result<RecordedRun, Fault> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(named_by(path)?);
        }
        files.sort_by_cached_key(|file| (sample::parse_name(file), file.clone()));
        files.dedup();
        let newest = files.last().cloned().unwrap_or_default();
        RecordedRun::pick(files, &newest, |found| {
            let started = |i: usize| found[i].recording.started;
            (0..found.len()).max_by(|&a, &b| started(a).total_cmp(&started(b)))
        })
    }

    /// The run that a recording is part of.
    pub fn around(own: &Path) -> Result<RecordedRun, Fault> {
        RecordedRun::pick(list(&own.with_file_name("")), own, |found| {
            found.iter().position(|saved| saved.path == own)
        })
    }

    /// Reads the files from about the time of `like`, and keeps those that go with the one that
    /// `choose` picks.
    fn pick(
        mut files: Vec<PathBuf>,
        like: &Path,
        choose: impl Fn(&[SavedRecording]) -> Option<usize>,
    ) -> Result<RecordedRun, Fault> {
        let count = files.len();
        files.retain(|file| started_together(like, file));
        if files.len() > MAX_FILES {
            return Err(Fault::usage(format!(
                "{} recordings are more than the limit of {MAX_FILES}; name only some of them",
                files.len()
            )));
        }
        let (mut found, mut unreadable) = (Vec::new(), Vec::new());
        for path in files {
            match SavedRecording::read(path) {
                Ok(saved) => found.push(saved),
                Err(error) => unreadable.push(error),
            }
        }
        let Some(chosen) = choose(&found) else {
            return Err(match unreadable.first() {
                Some(error) => Fault::usage(error),
                None => Fault::usage(format!("the recording {} is gone", quote(like))),
            });
        };
        let saved = of_one_run(found.swap_remove(chosen), found);
        Ok(RecordedRun { others: count - saved.len() - unreadable.len(), saved, unreadable })
    }

    pub fn recordings(&self) -> impl Iterator<Item = &Recording> {
        self.saved.iter().map(|saved| &saved.recording)
    }

    /// Waits for the other nodes for as long as their samplers keep saving, or until `rest`
    /// returns false.
    pub fn await_end(&mut self, mut rest: impl FnMut(Duration) -> bool) {
        // Those that are waited for later have been silent since now at least, unless they have changed.
        let start = Instant::now();
        for saved in &mut self.saved {
            let (mut version, mut heard) = (None, start);
            while !saved.recording.finished {
                let seconds = saved.recording.seconds;
                let earlier = std::mem::replace(&mut version, modified(&saved.path));
                if version != earlier
                    && let Ok(newer) = SavedRecording::read(saved.path.clone())
                    && newer.recording.seconds > seconds
                {
                    (*saved, heard) = (newer, Instant::now());
                } else if heard.elapsed() > sample::save_interval(seconds) + IO_TIMEOUT {
                    break;
                } else if !rest(Duration::from_millis(100)) {
                    return;
                }
            }
        }
    }

    /// The folder that the report belongs in.
    pub fn folder(&self) -> PathBuf {
        let folder = self.saved[0].path.parent().unwrap_or(Path::new(""));
        match folder.parent() {
            Some(parent) if folder.ends_with(NODES) => parent.to_owned(),
            _ => folder.to_owned(),
        }
    }
}

/// Opening the file makes a network file system fetch its time afresh.
fn modified(path: &Path) -> Option<SystemTime> {
    File::open(path).and_then(|file| file.metadata()?.modified()).ok()
}

/// `first`, with those of `others` that are of its run. Of two that have the same rank, the one
/// that started nearer to `first` counts.
fn of_one_run(first: SavedRecording, mut others: Vec<SavedRecording>) -> Vec<SavedRecording> {
    let gap = |other: &SavedRecording| (other.recording.started - first.recording.started).abs();
    others.sort_by(|a, b| gap(a).total_cmp(&gap(b)));
    let mut ranks: HashSet<usize> = first.ranks().collect();
    let mut run = vec![first];
    for other in others {
        let has_new_ranks = other.ranks().all(|rank| !ranks.contains(&rank));
        if has_new_ranks && same_run(&run[0].recording, &other.recording) {
            ranks.extend(other.ranks());
            run.push(other);
        }
    }
    run.sort_by_cached_key(|saved| saved.ranks().min());
    run
}

fn same_run(a: &Recording, b: &Recording) -> bool {
    let before = |a: &Recording, b: &Recording| a.started + a.seconds + SLACK < b.started;
    (&a.job.id, a.job.ranks) == (&b.job.id, b.job.ranks) && !before(a, b) && !before(b, a)
}
