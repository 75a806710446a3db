//! Small helpers for files and folders.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::socket::random_name;
use super::users::uid;

/// The trimmed content of a small file in `/proc` or `/sys`.
pub fn read_value(path: impl AsRef<Path>) -> Option<String> {
    // These files give no size, so `fs::read` would ask for it in vain and then read 32 bytes at a time.
    let mut bytes = Vec::with_capacity(1024);
    std::fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// The number in such a file.
pub fn read_number<T: std::str::FromStr>(path: impl AsRef<Path>) -> Option<T> {
    read_value(path)?.parse().ok()
}

/// The entries of a folder in name order; none if it cannot be read.
pub fn list_dir(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Removes this user's subfolders whose names start with `prefix` and that have not changed for an
/// hour. It is for folders that live for moments, and were left by a crash.
pub fn remove_abandoned(parent: &Path, prefix: &str) {
    let is_abandoned = |folder: std::fs::Metadata| {
        let age = folder.modified().ok().and_then(|time| time.elapsed().ok());
        folder.is_dir() && folder.uid() == uid() && age > Some(std::time::Duration::from_secs(3600))
    };
    for path in list_dir(parent) {
        if file_name(&path).starts_with(prefix) && path.symlink_metadata().is_ok_and(is_abandoned) {
            let _ = std::fs::remove_dir_all(path);
        }
    }
}

/// The entries of a folder that are numbers, such as the processes in `/proc`.
pub fn list_numbers(path: impl AsRef<Path>) -> Vec<u32> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Replaces a file in one step, so that a reader never sees half of it.
pub fn replace_file(path: &Path, content: &[u8]) -> std::io::Result<()> {
    replace_file_with(path, |file| file.write_all(content))
}

/// The same, for content that is too large to hold.
pub fn replace_file_with(
    path: &Path,
    write: impl FnOnce(&mut File) -> std::io::Result<()>,
) -> std::io::Result<()> {
    // Not `tempfile`, which makes the path absolute. On a compute node, the working folder's own
    // path may lead nowhere, or to another mount.
    let draft = path.with_file_name(format!(".gpurun-{}", random_name()));
    let written = File::create(&draft)
        .and_then(|mut file| write(&mut file))
        .and_then(|()| std::fs::rename(&draft, path));
    written.inspect_err(|_| _ = std::fs::remove_file(&draft))
}

/// The last part of a path, as text.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What the system says of an I/O error, without the number and the path that others add.
pub fn reason(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}
