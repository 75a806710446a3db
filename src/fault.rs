//! The form that every error takes on its way out: a message and an exit status.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why gpurun stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Fault {
    /// Whose fault it is.
    pub kind: FaultKind,
    /// One line that names the value and the fix.
    pub message: String,
}

/// The kinds of fault. Each one's value is its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FaultKind {
    /// A bad option, value or file.
    Usage = 2,
    /// gpurun could not do what was asked.
    Failed = 125,
    /// The program exists and cannot be run.
    NotExecutable = 126,
    /// The program does not exist.
    NotFound = 127,
}

impl Fault {
    /// A fault of any kind.
    pub(crate) fn new(kind: FaultKind, message: impl fmt::Display) -> Fault {
        Fault { kind, message: visible(&message.to_string()) }
    }

    /// A [`FaultKind::Usage`].
    pub(crate) fn usage(message: impl fmt::Display) -> Fault {
        Fault::new(FaultKind::Usage, message)
    }

    /// A [`FaultKind::Failed`].
    pub(crate) fn failed(message: impl fmt::Display) -> Fault {
        Fault::new(FaultKind::Failed, message)
    }
}

/// Text from a user or a file as one line, since it may hold line breaks and terminal escapes.
pub(crate) fn visible(text: &str) -> String {
    let show =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(show).collect()
}
