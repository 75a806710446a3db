//! Reading one recording from its file.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::node::file::read_text;
use crate::sample::{FORMAT, Recording};
use crate::sys::command::quote;
use crate::sys::reason;

const MAX_MIB: u64 = 256;

/// A recording without its timelines, and where it was found.
pub struct SavedRecording {
    pub path: PathBuf,
    pub recording: Recording,
}

/// A file that cannot be used as a recording.
#[derive(Debug, thiserror::Error)]
pub struct UnreadableRecording {
    path: PathBuf,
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

    /// The numbers of its ranks.
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.recording.ranks.iter().map(|rank| rank.rank)
    }
}

fn parse(path: &Path) -> Result<Recording, RecordingFault> {
    /// The one field that every format has.
    #[derive(Deserialize)]
    struct AnyRecording {
        format: u32,
    }
    let text = read_text(File::open(path)?, MAX_MIB << 20)?.ok_or(RecordingFault::TooLarge)?;
    match serde_json::from_str::<AnyRecording>(&text)?.format {
        FORMAT => Ok(serde_json::from_str(&text)?),
        other => Err(RecordingFault::OtherFormat(other)),
    }
}
