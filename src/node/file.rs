//! Saved nodes. The reader is chosen by what the file holds, whatever its name.

use std::fs::File;
use std::path::Path;

use super::text::BadCharacter;
use super::{MAX_GPUS, Node, smi, toml_format, xml};
use crate::sys::{CpuSet, reason};

pub use super::text::{ParseError, read as read_text};
pub use super::toml_format::write as to_toml;
pub use super::toml_text::parse as parse_toml;

/// The largest node file.
pub const MAX_BYTES: u64 = 16 << 20;

/// A node file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {fault}")]
pub struct FileError {
    /// The file as the user named it.
    pub path: String,
    /// What is wrong with it.
    pub fault: FileFault,
}

/// What can be wrong with a node file.
#[derive(Debug, thiserror::Error)]
pub enum FileFault {
    /// It cannot be opened or read.
    #[error("{}; --topology takes a file, or - for standard input", reason(.0))]
    Unreadable(#[from] std::io::Error),
    /// It is past [`MAX_BYTES`].
    #[error("larger than the limit of 16 MiB for a node file")]
    TooLarge,
    /// It holds no known format.
    #[error(
        "{0}; give hwloc XML (lstopo node.xml), the output of nvidia-smi topo -m, or TOML with [[gpu]] tables"
    )]
    NotATopology(String),
    /// It is of a known format, with a fault.
    #[error(transparent)]
    Invalid(#[from] ParseError),
}

/// Reads the node in a file; `-` is standard input.
pub fn load(path: &Path) -> Result<Node, FileError> {
    let from_stdin = path == Path::new("-");
    let read = || {
        let text = match from_stdin {
            true => read_text(std::io::stdin(), MAX_BYTES),
            false => read_text(File::open(path)?, MAX_BYTES),
        };
        parse(&text?.ok_or(FileFault::TooLarge)?)
    };
    let path = if from_stdin { "standard input".into() } else { path.display().to_string() };
    read().map_err(|fault| FileError { path, fault })
}

/// Reads a node from text in any of the three formats.
pub fn parse(text: &str) -> Result<Node, FileFault> {
    // TOML comes first, since its comments may quote the table that it was typed from.
    let mut node = if toml_format::recognises(text) {
        toml_format::read(text)?
    } else if xml::recognises(text) {
        xml::read(text)?
    } else if let Some(node) = smi::read(text)? {
        node
    } else if let Some(offset) = text.find('\0') {
        return Err(ParseError::at(text, offset, BadCharacter::ZeroByte).into());
    } else {
        let first = (1..).zip(text.lines()).find(|(_, line)| !line.trim().is_empty());
        return Err(FileFault::NotATopology(first.map_or(
            "it is empty".into(),
            |(number, line)| {
                let start: String = line.trim().chars().take(40).collect();
                format!(
                    "line {number}: '{}' does not start a topology, and none follows",
                    start.escape_debug()
                )
            },
        )));
    };
    drop_control_characters(&mut node);
    Ok(node)
}

/// Refuses a device past the limit, at the line that names it.
pub(super) fn check_count(count: usize, kind: &str, line: usize) -> Result<(), ParseError> {
    match count {
        0..=MAX_GPUS => Ok(()),
        _ => Err(ParseError::new(line, format!("more than the limit of {MAX_GPUS} {kind}"))),
    }
}

/// Finds the first core that repeats a CPU of an earlier one.
pub(super) fn first_repeat<'a>(
    cores: impl IntoIterator<Item = &'a CpuSet>,
) -> Option<(usize, u32)> {
    let mut seen = std::collections::HashSet::new();
    let repeat =
        |(i, core): (usize, &CpuSet)| Some((i, core.iter().find(|&cpu| !seen.insert(cpu))?));
    cores.into_iter().enumerate().find_map(repeat)
}

/// Names end up on terminals, in variables and in `gres.conf`, where they must stay one line of text.
fn drop_control_characters(node: &mut Node) {
    let gpus = node
        .gpus
        .iter_mut()
        .flat_map(|gpu| [gpu.name.as_mut(), gpu.uuid.as_mut().map(|uuid| &mut uuid.0)]);
    let nics = node.nics.iter_mut().map(|nic| &mut nic.name);
    for name in gpus.flatten().chain(nics).chain(&mut node.name).chain(&mut node.warnings) {
        name.retain(|c| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}'));
    }
}
