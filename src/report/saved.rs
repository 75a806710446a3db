//! Reading one recording from its file.

use std::fmt;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Deserialize;

use crate::node::file::read_text;
use crate::sample::{FORMAT, JobRecord, Recording, ThreadRecord};
use crate::sys::command::quote;
use crate::sys::reason;

const MAX_MIB: u64 = 256;

/// A recording without its timelines, and where it was found.
pub struct SavedRecording {
    pub path: PathBuf,
    pub recording: Recording,
}

/// What a recording says at its start: enough to tell which run it is of.
#[derive(Default)]
pub struct RecordingHead {
    pub path: PathBuf,
    pub job_id: Option<String>,
    pub launch: Option<String>,
    /// A hash of the command.
    pub command: u64,
    /// The ranks on all nodes.
    pub ranks: usize,
    pub host: String,
    pub started: f64,
    pub seconds: f64,
    pub finished: bool,
}

/// A file that cannot be used as a recording.
#[derive(Debug, thiserror::Error)]
pub struct UnreadableRecording {
    pub path: PathBuf,
    cause: RecordingFault,
}

#[derive(Debug, thiserror::Error)]
enum RecordingFault {
    #[error("{}", reason(.0))]
    Io(#[from] std::io::Error),
    #[error("larger than the limit of {MAX_MIB} MiB for a recording")]
    TooLarge,
    #[error("not a recording of gpurun --report ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("it is in format {0}, and this gpurun reads format {FORMAT}")]
    OtherFormat(u32),
}

impl RecordingFault {
    fn fix(&self) -> Option<&'static str> {
        match self {
            RecordingFault::OtherFormat(_) => Some("use a newer gpurun"),
            _ => None,
        }
    }
}

impl fmt::Display for UnreadableRecording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", quote(&self.path), self.cause)?;
        self.cause.fix().map_or(Ok(()), |fix| write!(f, "; {fix}"))
    }
}

impl SavedRecording {
    pub fn read(path: PathBuf) -> Result<SavedRecording, UnreadableRecording> {
        match parse(&path) {
            Ok(mut recording) => {
                recording.summarise();
                Ok(SavedRecording { path, recording })
            }
            Err(cause) => Err(UnreadableRecording { path, cause }),
        }
    }

    /// The recording with its timelines and its node, which are read again from the file.
    pub fn whole(&self) -> Result<Recording, UnreadableRecording> {
        parse(&self.path).map_err(|cause| UnreadableRecording { path: self.path.clone(), cause })
    }

    /// Each of its ranks with all of its threads, which are read again from the file.
    pub fn threads(&self) -> Result<Vec<(usize, Vec<ThreadRecord>)>, UnreadableRecording> {
        parse_threads(&self.path)
            .map_err(|cause| UnreadableRecording { path: self.path.clone(), cause })
    }

    /// The numbers of its ranks.
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.recording.ranks.iter().map(|rank| rank.rank)
    }
}

impl RecordingHead {
    /// It reads the whole file only if that is not laid out as a sampler writes it.
    pub fn read(path: &Path) -> Result<RecordingHead, UnreadableRecording> {
        let path = path.to_owned();
        let whole = || {
            let Recording { format, job, launch, host, started, seconds, finished, .. } =
                parse(&path)?;
            Ok(FirstFields { format, job, launch, host, started, seconds, finished })
        };
        let FirstFields { job, launch, host, started, seconds, finished, .. } =
            match first_fields(&path).map_or_else(whole, Ok) {
                Ok(fields) => fields,
                Err(cause) => return Err(UnreadableRecording { path, cause }),
            };
        let mut hasher = DefaultHasher::new();
        job.command.hash(&mut hasher);
        let (job_id, command, ranks) = (job.id, hasher.finish(), job.ranks);
        Ok(RecordingHead { path, job_id, launch, command, ranks, host, started, seconds, finished })
    }

    /// Whether the two were made at the same time, or at most `slack` seconds apart.
    pub fn overlaps(&self, other: &RecordingHead, slack: f64) -> bool {
        let is_before = |a: &Self, b: &Self| a.started + a.seconds + slack < b.started;
        !is_before(self, other) && !is_before(other, self)
    }
}

/// When a file last changed. Opening it makes a network file system fetch its time afresh.
pub fn modified(path: &Path) -> Option<SystemTime> {
    File::open(path).and_then(|file| file.metadata()?.modified()).ok()
}

/// The fields of a [`Recording`] that come before its node.
#[derive(Deserialize)]
struct FirstFields {
    format: u32,
    job: JobRecord,
    launch: Option<String>,
    host: String,
    started: f64,
    seconds: f64,
    finished: bool,
}

/// Whether a file starts as a sampler's does. Little of it is read.
pub fn is_recording(path: &Path) -> bool {
    // Opening a pipe would wait for its writer.
    path.is_file() && first_fields(path).is_some()
}

fn first_fields(path: &Path) -> Option<FirstFields> {
    const ENOUGH: usize = 8192;
    const NEXT_FIELD: &[u8] = br#","node":"#;
    let mut start = Vec::with_capacity(ENOUGH);
    File::open(path).ok()?.take(ENOUGH as u64).read_to_end(&mut start).ok()?;
    start.truncate(start.windows(NEXT_FIELD.len()).position(|bytes| bytes == NEXT_FIELD)?);
    start.push(b'}');
    serde_json::from_slice(&start).ok().filter(|fields: &FirstFields| fields.format == FORMAT)
}

fn text_of(path: &Path) -> Result<String, RecordingFault> {
    read_text(File::open(path)?, MAX_MIB << 20)?.ok_or(RecordingFault::TooLarge)
}

/// Skips the timelines, whose numbers take most of the time to read.
fn parse_threads(path: &Path) -> Result<Vec<(usize, Vec<ThreadRecord>)>, RecordingFault> {
    #[derive(Deserialize)]
    struct RanksOnly {
        ranks: Vec<ThreadsOnly>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct ThreadsOnly {
        rank: usize,
        threads: Vec<ThreadRecord>,
    }
    let RanksOnly { ranks } = serde_json::from_str(&text_of(path)?)?;
    Ok(ranks.into_iter().map(|it| (it.rank, it.threads)).collect())
}

fn parse(path: &Path) -> Result<Recording, RecordingFault> {
    /// The one field that every format has.
    #[derive(Deserialize)]
    struct AnyRecording {
        format: u32,
    }
    let text = text_of(path)?;
    match serde_json::from_str::<Recording>(&text) {
        Ok(recording) if recording.format == FORMAT => Ok(recording),
        outcome => match serde_json::from_str::<AnyRecording>(&text)?.format {
            FORMAT => Ok(outcome?),
            other => Err(RecordingFault::OtherFormat(other)),
        },
    }
}
