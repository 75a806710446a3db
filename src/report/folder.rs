//! Finding the recordings of one run among those of many, and waiting for them to be finished.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::catalog::{Catalog, most_typical};
use super::pairing::SLACK;
use super::saved::{RecordingHead, SavedRecording, UnreadableRecording, is_recording, modified};
use crate::fault::Fault;
use crate::sample::{self, NODES, Recording};
use crate::sys;
use crate::sys::command::quote;
use crate::sys::socket::IO_TIMEOUT;

const MAX_FILES: usize = 8192;
/// A file that cannot be read may be of a run, if its name has a start within this many seconds.
const START_SPREAD: u64 = 600;
/// A report's own JSON, which may lie among the recordings that it was made from.
pub const REPORT_JSON: &str = "report.json";
/// The folder within a report's where runs that share it have their own pages.
const RUNS: &str = "runs";

/// That for the page of a few nodes, which must not replace the whole run's.
const PART: &str = "part";

/// The recordings of one run.
pub struct RecordedRun {
    /// In the order of their ranks. There is at least one.
    pub saved: Vec<SavedRecording>,
    /// How many files are of other runs.
    pub others: usize,
    /// The files that may be of this run and cannot be used.
    pub unreadable: Vec<UnreadableRecording>,
    /// The nodes whose clocks differ from the others'. Their recordings' starts are corrected.
    pub wrong_clocks: Vec<WrongClock>,
}

pub struct WrongClock {
    pub host: String,
    /// How far ahead it is.
    pub seconds: f64,
}

/// Whether a file is a report's JSON. A user may have given a recording that name too.
fn is_report(file: &Path) -> bool {
    file.ends_with(REPORT_JSON) && !is_recording(file)
}

/// The recordings in a report's folder, or in its `nodes`.
fn list(folder: &Path) -> Vec<PathBuf> {
    let nodes = folder.join(NODES);
    let mut files = sys::list_dir(if nodes.is_dir() { &nodes } else { folder });
    // Each node lists the files of all nodes, so those with a sampler's names are not looked up.
    files.retain(|file| {
        file.extension().is_some_and(|end| end == "json")
            && (sample::parse_name(file).is_some() || (file.is_file() && !is_report(file)))
    });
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
    if sample::parse_name(own).is_some_and(|(_, rank)| rank == 0) {
        return true;
    }
    let Ok(head) = RecordingHead::read(own) else { return true };
    let catalog = Catalog::of(&list(&own.with_file_name("")));
    catalog.run_of(&head).next().is_none_or(|first| first.path == own)
}

/// The first recording of the run that has `folder` for its own pages.
fn owner_of(folder: &Path) -> Option<PathBuf> {
    let runs = folder.parent().filter(|parent| parent.ends_with(RUNS))?;
    let file = runs.with_file_name(NODES).join(sys::file_name(folder) + ".json");
    file.is_file().then_some(file)
}

impl RecordedRun {
    /// The newest run in some folders and files. A run's own folder means that run.
    pub fn newest(paths: &[PathBuf]) -> Result<RecordedRun, Fault> {
        if let [only] = paths
            && let Some(first) = owner_of(only)
        {
            return Ok(RecordedRun { others: 0, ..RecordedRun::around(&first)? });
        }
        let mut files = Vec::new();
        for path in paths {
            files.extend(named_by(path)?);
        }
        files.retain(|file| !is_report(file));
        if files.is_empty() {
            let fix = "name the folder that holds it";
            return Err(Fault::usage(format!("{REPORT_JSON} is a report, not a recording; {fix}")));
        }
        files.sort_by_cached_key(|file| (sample::parse_name(file), file.clone()));
        files.dedup();
        let (catalog, mut damaged) = (Catalog::of(&files), HashSet::new());
        while let Some(head) = catalog.newest(&damaged) {
            match SavedRecording::read(head.path.clone()) {
                Ok(own) => return RecordedRun::gather(&files, &catalog, head, own, &damaged),
                Err(_) => damaged.insert(head.path.as_path()),
            };
        }
        let last = files.pop().unwrap_or_default();
        let fault = SavedRecording::read(last.clone()).err().map(Fault::usage);
        Err(fault
            .unwrap_or_else(|| Fault::usage(format!("{} is changing; try again", quote(last)))))
    }

    /// The run that a recording is part of.
    pub fn around(own: &Path) -> Result<RecordedRun, Fault> {
        if !own.exists() {
            return Err(Fault::usage(format!("the recording {} is gone", quote(own))));
        }
        let head = RecordingHead::read(own).map_err(Fault::usage)?;
        let saved = SavedRecording::read(own.to_owned()).map_err(Fault::usage)?;
        let files = list(&own.with_file_name(""));
        RecordedRun::gather(&files, &Catalog::of(&files), &head, saved, &HashSet::new())
    }

    /// Reads the run of `own`, one recording at a time. `damaged` are newer files that were tried.
    fn gather(
        files: &[PathBuf],
        catalog: &Catalog,
        head: &RecordingHead,
        own: SavedRecording,
        damaged: &HashSet<&Path>,
    ) -> Result<RecordedRun, Fault> {
        let mut members: Vec<&RecordingHead> = catalog.run_of(head).collect();
        if members.len() > MAX_FILES {
            return Err(Fault::usage(format!(
                "{} recordings are more than the limit of {MAX_FILES}; name only some of them",
                members.len()
            )));
        }
        // Of two that have the same rank, the one that started nearer to `own` counts.
        let gap = |other: &RecordingHead| (other.started - head.started).abs();
        members.sort_by(|a, b| gap(a).total_cmp(&gap(b)));
        let mut ranks: HashSet<usize> = own.ranks().collect();
        let (mut saved, mut unreadable) = (Vec::with_capacity(members.len()), Vec::new());
        saved.push(own);
        for member in members.iter().filter(|member| member.path != head.path) {
            match SavedRecording::read(member.path.clone()) {
                Ok(other) if other.ranks().any(|rank| ranks.contains(&rank)) => {}
                Ok(other) => {
                    ranks.extend(other.ranks());
                    saved.push(other);
                }
                Err(error) => unreadable.push(error),
            }
        }
        saved.sort_by_cached_key(|saved| saved.ranks().min());

        let tried: HashSet<&Path> = members.iter().map(|member| member.path.as_path()).collect();
        for file in files.iter().filter(|file| !tried.contains(file.as_path())) {
            if damaged.contains(file.as_path()) {
                unreadable.extend(SavedRecording::read(file.clone()).err());
            } else if started_together(&head.path, file) && catalog.is_unreadable(file) {
                unreadable.extend(RecordingHead::read(file).err());
            }
        }
        let others = files.len().saturating_sub(saved.len() + unreadable.len());
        let wrong_clocks = correct_clocks(&mut saved);
        Ok(RecordedRun { saved, others, unreadable, wrong_clocks })
    }

    pub fn recordings(&self) -> impl Iterator<Item = &Recording> {
        self.saved.iter().map(|saved| &saved.recording)
    }

    /// Waits for the other nodes for as long as their samplers keep saving, or until `rest`
    /// returns false.
    pub fn await_end(&mut self, mut rest: impl FnMut(Duration) -> bool) {
        // Those that are waited for later have been silent since now at least, unless they have changed.
        let start = Instant::now();
        let unsaved_s = |saved: &SavedRecording| Some(saved.recording.unsaved.as_ref()?.seconds);
        for saved in &mut self.saved {
            let (mut version, mut heard) = (None, start);
            while !saved.recording.has_ended() {
                let seconds = saved.recording.seconds;
                let earlier = std::mem::replace(&mut version, modified(&saved.path));
                if version != earlier
                    && let Ok(mut newer) = SavedRecording::read(saved.path.clone())
                    && (newer.recording.seconds > seconds
                        || newer.recording.has_ended()
                        || unsaved_s(&newer) > unsaved_s(saved))
                {
                    newer.recording.started = saved.recording.started;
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

    /// A folder for its pages, if it is only some of the recordings that its run has there.
    pub fn folder_for_part(&self) -> Option<PathBuf> {
        let first = &self.saved[0].path;
        let head = RecordingHead::read(first).ok()?;
        let all = Catalog::of(&list(&first.with_file_name(""))).run_of(&head).count();
        (all > self.saved.len() + self.unreadable.len()).then(|| self.folder().join(PART))
    }

    /// A folder for this run's pages alone, if other jobs use the report's folder too. A run that
    /// only follows another, in one job or outside any, takes the folder over.
    pub fn own_folder(&self) -> Option<PathBuf> {
        /// Jobs that run beside this one are among the latest.
        const LOOKED_AT: usize = 256;
        let (first, folder) = (&self.saved[0], self.folder());
        let own = folder.join(RUNS).join(first.path.file_stem()?);
        let job = first.recording.job.id.as_deref().and_then(|id| id.split('.').next());
        let is_jobs_own = folder.ends_with(sample::default_folder(job));
        if own.is_dir() || (first.recording.in_array && !is_jobs_own) {
            return Some(own);
        }
        let head = RecordingHead::read(&first.path).ok()?;
        let last_saved = modified(&first.path)?;
        let is_beside = |other: RecordingHead| {
            // Both times are from the clock of the folder's file system.
            let silence = || last_saved.duration_since(modified(&other.path)?).ok();
            other.job_id != head.job_id
                || other.overlaps(&head, 0.0)
                || (!other.finished && silence().is_none_or(|time| time.as_secs_f64() < SLACK))
        };
        let paths = self.saved.iter().map(|saved| &saved.path);
        let ours: HashSet<&PathBuf> =
            paths.chain(self.unreadable.iter().map(|it| &it.path)).collect();
        let files = list(&first.path.with_file_name(""));
        let others = files.iter().rev().filter(|file| !ours.contains(file)).take(LOOKED_AT);
        others.filter_map(|file| RecordingHead::read(file).ok()).any(is_beside).then_some(own)
    }
}

/// Moves the recordings that both start and end apart from most, and tells whose those are.
fn correct_clocks(saved: &mut [SavedRecording]) -> Vec<WrongClock> {
    let starts: Vec<f64> = saved.iter().map(|saved| saved.recording.started).collect();
    let Recording { host, started, seconds, .. } = saved[most_typical(&starts)].recording.clone();
    let mut wrong = Vec::new();
    for SavedRecording { recording, .. } in saved.iter_mut().filter(|it| it.recording.host != host)
    {
        let at_start = recording.started - started;
        let at_end = at_start + recording.seconds - seconds;
        if at_start.min(at_end) > SLACK || at_start.max(at_end) < -SLACK {
            wrong.push(WrongClock { host: recording.host.clone(), seconds: at_start });
            recording.started = started;
        }
    }
    wrong.dedup_by(|a, b| a.host == b.host);
    wrong
}
