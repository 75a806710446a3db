//! A recording's file: saving it, and what a reader can learn from it between two saves.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, utimensat};

use super::recording::{Recording, SaveFailure};
use crate::sys::{reason, replace_file};

/// Each file ends with this many spaces. A disk that is full still lets them be overwritten.
const ROOM_FOR_FAILURE: usize = 256;
const LONGEST_CAUSE: usize = 100;
/// All samplers of a job together touch their files about this often per second, at most.
const BEATS_PER_SECOND: f64 = 100.0;

pub struct RecordingFile {
    pub path: PathBuf,
    /// Where the closing brace of the saved JSON is.
    end: Option<u64>,
    last_beat: Instant,
}

/// How often a sampler touches its file, which shows other nodes that it lives. In a large job
/// only that of rank 0 does so every second, to spare the file server.
pub fn beat_interval(recording: &Recording) -> f64 {
    if recording.ranks.iter().any(|rank| rank.rank == 0) {
        return 1.0;
    }
    let samplers = recording.job.ranks / recording.ranks.len().max(1);
    (samplers as f64 / BEATS_PER_SECOND).clamp(1.0, 30.0)
}

impl RecordingFile {
    pub fn new(path: PathBuf) -> RecordingFile {
        RecordingFile { path, end: None, last_beat: Instant::now() }
    }

    /// Replaces the file. If that fails, the earlier file stays, with a note that says why.
    pub fn save(&mut self, recording: &Recording) -> io::Result<()> {
        let mut text = serde_json::to_vec(recording)?;
        let end = text.len() as u64 - 1;
        text.resize(text.len() + ROOM_FOR_FAILURE, b' ');
        replace_file(&self.path, &text).inspect_err(|error| {
            let cause = reason(error).chars().take(LONGEST_CAUSE).collect();
            let (seconds, finished) = (recording.seconds, recording.finished);
            // Without the note, a reader takes the recording for one that was cut short.
            let _ = self.note(&SaveFailure { cause, seconds, finished });
        })?;
        self.end = Some(end);
        Ok(())
    }

    /// Adds a field to the saved JSON, in the room that was left for it.
    fn note(&self, failure: &SaveFailure) -> io::Result<()> {
        let Some(end) = self.end else { return Ok(()) };
        let field = format!(",\"unsaved\":{}}}", serde_json::to_string(failure)?);
        let file = OpenOptions::new().write(true).open(&self.path)?;
        file.write_all_at(format!("{field:ROOM_FOR_FAILURE$}").as_bytes(), end)
    }

    /// Touches the file, if it is time to.
    pub fn beat(&mut self, interval: Duration) {
        if self.last_beat.elapsed() >= interval {
            self.last_beat = Instant::now();
            let _ = touch(&self.path);
        }
    }
}

fn touch(path: &Path) -> rustix::io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    utimensat(CWD, path, &Timestamps { last_access: now, last_modification: now }, AtFlags::empty())
}
