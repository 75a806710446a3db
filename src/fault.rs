//! The form that every error takes on its way out: a message and an exit status.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Why gpurun stopped. It can be sent to the other ranks of a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    /// Whose fault it is.
    pub kind: FaultKind,
    /// One line that names the value and the cure.
    pub message: String,
}

/// The kinds of fault. Each one's value is its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub fn new(kind: FaultKind, message: impl fmt::Display) -> Fault {
        // Values that users typed may hold line breaks and terminal escapes.
        let visible =
            |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
        Fault { kind, message: message.to_string().chars().map(visible).collect() }
    }

    /// A [`FaultKind::Usage`].
    pub fn usage(message: impl fmt::Display) -> Fault {
        Fault::new(FaultKind::Usage, message)
    }

    /// A [`FaultKind::Failed`].
    pub fn failed(message: impl fmt::Display) -> Fault {
        Fault::new(FaultKind::Failed, message)
    }
}
