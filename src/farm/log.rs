//! What a task's log says of its failure.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// A log's last line is looked for within this many bytes of its end.
const TAIL_BYTES: u64 = 4096;

/// The last line of a log that is not srun's report of the failure.
pub fn last_line(log: &Path) -> Option<String> {
    let (mut file, mut tail) = (File::open(log).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
    file.take(TAIL_BYTES).read_to_end(&mut tail).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    let lines = || tail.rsplit(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    lines().find(|line| !line.starts_with("srun: ")).or(lines().next()).map(str::to_owned)
}
