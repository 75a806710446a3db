//! The names of a report's folder and of its recordings.

use std::path::{Path, PathBuf};

use super::recording::Recording;
use crate::sys;

/// The folder within a report's that holds the recordings.
pub const NODES: &str = "nodes";

const FOLDER: &str = "gpurun-report";

/// Where a report goes unless the user names a folder.
pub fn default_folder(job_id: Option<&str>) -> PathBuf {
    let job = job_id.map_or(String::new(), |id| format!("-{id}"));
    format!("{FOLDER}{job}").into()
}

/// The folders here that runs with no folder named have written, or else the one that this would.
pub fn default_folders(job_id: Option<&str>) -> Vec<PathBuf> {
    let names = sys::list_dir(".").into_iter().map(|path| sys::file_name(&path));
    let mut found: Vec<PathBuf> =
        names.filter(|name| name.starts_with(FOLDER)).map(PathBuf::from).collect();
    found.retain(|folder| !sys::list_dir(folder.join(NODES)).is_empty());
    if found.is_empty() { vec![default_folder(job_id)] } else { found }
}

/// The name of a recording's file. A node without ranks comes after all the others.
pub fn file_name(recording: &Recording) -> String {
    let first = recording.ranks.iter().map(|rank| rank.rank).min().unwrap_or(recording.job.ranks);
    let host = recording.host.replace('/', "_");
    format!("{}-rank{first}-{host}-{}.json", recording.started as u64, std::process::id())
}

/// The start and the first rank that a recording's file name holds, so that a run's files can be
/// picked out of many without reading them.
pub fn parse_name(path: &Path) -> Option<(u64, usize)> {
    let name = sys::file_name(path);
    let (started, rest) = name.split_once("-rank")?;
    Some((started.parse().ok()?, rest.split('-').next()?.parse().ok()?))
}
