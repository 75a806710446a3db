//! Saved nodes. The reader is chosen by what the file holds, whatever its name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Node, other_output, rocm_smi, smi, toml_format, xml};
use crate::sys::reason;

pub(crate) use super::text::BadCharacter;
pub use super::text::{ParseError, read as read_text};
pub use super::toml_format::write as to_toml;
pub use super::toml_text::parse as parse_toml;

/// The largest node file.
pub const MAX_BYTES: u64 = 16 << 20;

/// A kind of node file.
struct NodeFormat {
    /// What messages call it.
    name: &'static str,
    /// Gives `None` if the text shows no sign of this format.
    read: fn(&str) -> Result<Option<Node>, ParseError>,
    /// Whether other text can look like its remains, so that a later format is tried after a fault.
    has_vague_signs: bool,
}

/// Tried in this order. TOML is first, since its comments may quote the table that it was typed from.
/// NCCL's file is last, since it holds only the devices that one job used.
const FORMATS: &[NodeFormat] = &[
    NodeFormat {
        name: "TOML with [[gpu]] tables",
        read: toml_format::read,
        has_vague_signs: false,
    },
    NodeFormat {
        name: "hwloc XML (from lstopo node.xml)",
        read: xml::hwloc::read,
        has_vague_signs: false,
    },
    NodeFormat { name: "the output of nvidia-smi topo -m", read: smi::read, has_vague_signs: true },
    NodeFormat {
        name: "that of rocm-smi --showtopo",
        read: rocm_smi::read,
        has_vague_signs: false,
    },
    NodeFormat { name: "NCCL's topology XML", read: xml::nccl::read, has_vague_signs: false },
];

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
    /// It holds nothing but white space.
    #[error("it is empty; give {}", any_format())]
    Empty,
    /// It holds no known format.
    #[error(
        "line {line}: '{}' is not the start of a node file, and none follows; give {}",
        start.escape_debug(),
        any_format()
    )]
    UnknownFormat {
        /// The first line that is not blank.
        line: usize,
        /// How that line starts.
        start: String,
    },
    /// It is of a known format, with a fault.
    #[error(transparent)]
    Invalid(#[from] ParseError),
}

fn any_format() -> String {
    FORMATS.iter().map(|format| format.name).collect::<Vec<_>>().join(", or ")
}

/// Reads the node in a file; `-` is standard input.
pub fn load(path: &Path) -> Result<Node, FileError> {
    if path == Path::new("-") {
        let node = read(std::io::stdin());
        return node.map_err(|fault| FileError { path: "standard input".into(), fault });
    }
    let node = File::open(path).map_err(FileFault::from).and_then(read);
    node.map_err(|fault| FileError { path: path.display().to_string(), fault })
}

fn read(source: impl Read) -> Result<Node, FileFault> {
    parse(&read_text(source, MAX_BYTES)?.ok_or(FileFault::TooLarge)?)
}

/// Reads a node from text in any of the formats.
pub fn parse(text: &str) -> Result<Node, FileFault> {
    let mut doubtful = None;
    for format in FORMATS {
        match (format.read)(text) {
            Ok(Some(mut node)) => {
                drop_control_characters(&mut node);
                return Ok(node);
            }
            Ok(None) => {}
            Err(fault) if format.has_vague_signs => doubtful = Some(fault),
            Err(fault) => return Err(fault.into()),
        }
    }
    if let Some(fault) = doubtful {
        return Err(fault.into());
    }
    if let Some(offset) = text.find('\0') {
        return Err(ParseError::at(text, offset, BadCharacter::ZeroByte).into());
    }
    if let Some(fault) = other_output::name(text) {
        return Err(fault.into());
    }
    let mut lines = (1..).zip(text.lines().map(str::trim));
    let (line, first) = lines.find(|(_, line)| !line.is_empty()).ok_or(FileFault::Empty)?;
    Err(FileFault::UnknownFormat { line, start: first.chars().take(40).collect() })
}

/// Names end up on terminals, in variables and in `gres.conf`, where they must stay one line of text.
fn drop_control_characters(node: &mut Node) {
    let gpus = node
        .gpus
        .iter_mut()
        .flat_map(|gpu| [gpu.name.as_mut(), gpu.uuid.as_mut().map(|uuid| &mut uuid.0)]);
    let nics = node
        .nics
        .iter_mut()
        .flat_map(|nic| [Some(&mut nic.name), nic.subnet.as_mut(), nic.named_after.as_mut()]);
    for name in gpus.chain(nics).flatten().chain(&mut node.name).chain(&mut node.warnings) {
        name.retain(|c| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}'));
    }
}
