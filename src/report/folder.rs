//! Finding the recordings of one run among those of many, and waiting for them to be finished.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;

use crate::fault::Fault;
use crate::node::file::read_text;
use crate::sample::{self, FORMAT, NODES, Recording};
use crate::sys::command::quote;
use crate::sys::socket::IO_TIMEOUT;
use crate::sys::{self, reason};

const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 8192;
/// The nodes of one run start within this many seconds of each other.
const START_SPREAD: u64 = 600;
/// How much their clocks may differ, with the end that a killed sampler has not saved.
const SLACK: f64 = 35.0;

/// The recordings of one run, in the order of their ranks.
pub struct Run {
    pub parts: Vec<Part>,
    /// How many files are of other runs.
    pub others: usize,
    /// Why each file that may be of this run cannot be used.
    pub unreadable: Vec<String>,
}

pub struct Part {
    pub path: PathBuf,
    pub recording: Recording,
}

fn read(path: &Path) -> Result<Recording, String> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let parse = || {
        let text = File::open(path)
            .and_then(|file| read_text(file, MAX_BYTES))
            .map_err(|error| reason(&error))?;
        let text = text.ok_or("larger than the limit of 256 MiB for a recording")?;
        let wrong = |error| format!("not a recording of gpurun --report ({error})");
        match serde_json::from_str::<Head>(&text).map_err(wrong)?.format {
            FORMAT => serde_json::from_str(&text).map_err(wrong),
            other => {
                Err(format!("in format {other}, and this gpurun reads {FORMAT}; use a newer one"))
            }
        }
    };
    parse().map_err(|cause| format!("{}: {cause}", quote(path)))
}

/// The recordings in a report's folder, or in its `nodes`.
fn list(folder: &Path) -> Vec<PathBuf> {
    let nodes = folder.join(NODES);
    let mut files = sys::list_dir(if nodes.is_dir() { &nodes } else { folder });
    files.retain(|file| file.extension().is_some_and(|end| end == "json") && file.is_file());
    files
}

fn near(a: &Path, b: &Path) -> bool {
    sample::parse_name(a)
        .zip(sample::parse_name(b))
        .is_none_or(|(a, b)| a.0.abs_diff(b.0) <= START_SPREAD)
}

/// Whether the rank that owns this recording is the one to speak for the run.
pub fn leads(own: &Path) -> bool {
    let first_rank = |path: &Path| sample::parse_name(path).map_or(usize::MAX, |(_, rank)| rank);
    let is_ahead = |other: &PathBuf| near(own, other) && first_rank(other) < first_rank(own);
    first_rank(own) == 0 || !list(&own.with_file_name("")).iter().any(is_ahead)
}

impl Run {
    /// The newest run in some folders and files.
    pub fn newest(paths: &[PathBuf]) -> Result<Run, Fault> {
        let mut files = Vec::new();
        for path in paths {
            let found = if path.is_dir() {
                list(path)
            } else {
                Vec::from_iter(path.is_file().then(|| path.clone()))
            };
            if found.is_empty() {
                let cause = if path.exists() { "holds no recording" } else { "does not exist" };
                return Err(Fault::usage(format!(
                    "{} {cause}; name the folder that a run with --report wrote",
                    quote(path)
                )));
            }
            files.extend(found);
        }
        files.sort_by_cached_key(|file| (sample::parse_name(file), file.clone()));
        files.dedup();
        let newest = files.last().cloned().unwrap_or_default();
        Run::pick(files, &newest, |parts| {
            (0..parts.len())
                .max_by(|&a, &b| parts[a].recording.started.total_cmp(&parts[b].recording.started))
        })
    }

    /// The run that a recording is part of.
    pub fn around(own: &Path) -> Result<Run, Fault> {
        Run::pick(list(&own.with_file_name("")), own, |parts| {
            parts.iter().position(|part| part.path == own)
        })
    }

    /// Reads the files from about the time of `like`, and keeps those that go with the one that `anchor` picks.
    fn pick(
        mut files: Vec<PathBuf>,
        like: &Path,
        anchor: impl Fn(&[Part]) -> Option<usize>,
    ) -> Result<Run, Fault> {
        let count = files.len();
        files.retain(|file| near(like, file));
        if files.len() > MAX_FILES {
            return Err(Fault::usage(format!(
                "{} recordings are more than the limit of {MAX_FILES}; name some of them",
                files.len()
            )));
        }
        let (mut found, mut unreadable) = (Vec::new(), Vec::new());
        for path in files {
            match read(&path) {
                Ok(recording) => found.push(Part { path, recording }),
                Err(cause) => unreadable.push(cause),
            }
        }
        let missing = || {
            Fault::usage(unreadable.first().cloned().unwrap_or(format!("{} is gone", quote(like))))
        };
        let mut parts = vec![found.swap_remove(anchor(&found).ok_or_else(missing)?)];
        let distance = |part: &Part| (part.recording.started - parts[0].recording.started).abs();
        found.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        let ranks_of =
            |part: &Part| part.recording.ranks.iter().map(|rank| rank.rank).collect::<Vec<_>>();
        let mut ranks: std::collections::HashSet<usize> = ranks_of(&parts[0]).into_iter().collect();
        for part in found {
            if same_run(&parts[0].recording, &part.recording)
                && ranks_of(&part).iter().all(|rank| !ranks.contains(rank))
            {
                ranks.extend(ranks_of(&part));
                parts.push(part);
            }
        }
        parts.sort_by_cached_key(|part| ranks_of(part).into_iter().min());
        Ok(Run { others: count - parts.len() - unreadable.len(), parts, unreadable })
    }

    /// Waits for the other nodes for as long as their samplers keep saving, or until `rest` returns false.
    pub fn await_end(&mut self, mut rest: impl FnMut(Duration) -> bool) {
        let modified =
            |path: &Path| File::open(path).and_then(|file| file.metadata()?.modified()).ok();
        // Those that are waited for later have been silent since now at least, unless they have changed.
        let start = Instant::now();
        for Part { path, recording } in &mut self.parts {
            let (mut version, mut heard) = (None::<SystemTime>, start);
            while !recording.finished {
                let now = modified(path);
                if std::mem::replace(&mut version, now) != now
                    && let Some(newer) =
                        read(path).ok().filter(|newer| newer.seconds > recording.seconds)
                {
                    (*recording, heard) = (newer, Instant::now());
                } else if heard.elapsed() > sample::save_interval(recording.seconds) + IO_TIMEOUT {
                    break;
                } else if !rest(Duration::from_millis(100)) {
                    return;
                }
            }
        }
    }

    /// The folder that the report belongs in.
    pub fn folder(&self) -> PathBuf {
        let folder = self.parts[0].path.parent().unwrap_or(Path::new(""));
        folder.parent().filter(|_| folder.ends_with(NODES)).unwrap_or(folder).to_owned()
    }
}

fn same_run(a: &Recording, b: &Recording) -> bool {
    let before = |a: &Recording, b: &Recording| a.started + a.seconds + SLACK < b.started;
    (&a.job.id, a.job.ranks) == (&b.job.id, b.job.ranks) && !before(a, b) && !before(b, a)
}
