//! The lines of a farm's record: a heading, and then one for each start and each end of a task.
//!
//! Lines are only ever added, each in one write, so a kill can damage none but the last.

use std::fs::File;
use std::io::{self, Write};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The version of the record.
pub const FORMAT: u32 = 1;

/// The first line.
#[derive(Serialize, Deserialize)]
pub struct RecordHeading {
    pub format: u32,
    /// The task file's path, `-` for a pipe, or the program of `--vary`.
    #[serde(default)]
    pub source: String,
}

/// Any other line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordLine {
    /// The task's number.
    pub task: u32,
    pub state: TaskState,
    /// When the line was written, in seconds since 1970.
    #[serde(default)]
    pub time: u64,
    /// For an end, the exit status as a shell reports it.
    pub status: Option<u8>,
    /// For an end, the time since the start.
    pub seconds: Option<f64>,
    /// The task's nodes.
    #[serde(default)]
    pub nodes: Vec<String>,
    pub command: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    Started,
    Succeeded,
    Failed,
    /// It was told to end, so its status says nothing of its work.
    Interrupted,
}

/// The present time, for a line.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

/// Adds a line to a record that is open for appending.
pub fn append(mut record: &File, line: &impl Serialize) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    record.write_all(&bytes)
}
