//! The daemon's private folder.
//!
//! `TMPDIR` is never used: it may be shared between nodes, and CUDA silently ignores a folder
//! whose name is too long for a socket. A folder is locked while its keeper lives, so one that is
//! not locked was left by a hard kill.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use rustix::fs::{FlockOperation, Mode, OFlags};

use crate::sys;

const PARENTS: [&str; 2] = ["/dev/shm", "/tmp"];

/// Removed when dropped.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

fn prefix() -> String {
    format!("gpurun-mps-{}-", sys::uid())
}

impl Folder {
    pub fn create() -> io::Result<Folder> {
        sweep_in(PARENTS[1]);
        let (prefix, mut builder) = (prefix(), tempfile::Builder::new());
        builder.prefix(&prefix).permissions(Permissions::from_mode(0o700));
        let create_in = |parent: &str| Folder::lock(builder.tempdir_in(parent)?.keep());
        // Another job's sweep can take a folder in the moment before it is locked, hence the retries.
        let mut parents = PARENTS.into_iter().flat_map(|parent| [parent; 3]);
        parents.find_map(|parent| create_in(parent).ok()).map_or_else(|| create_in(PARENTS[1]), Ok)
    }

    fn lock(path: PathBuf) -> io::Result<Folder> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let lock = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
        rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
        if fs::symlink_metadata(&path)?.uid() != sys::uid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Folder { path, _lock: lock })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Removes this user's folders that no keeper holds. `/tmp` can be large, and is only the second
/// choice, so it is swept only by jobs that use MPS.
pub fn sweep() {
    sweep_in(PARENTS[0]);
}

fn sweep_in(parent: &str) {
    let prefix = prefix();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
            drop(Folder::lock(entry.path()));
        }
    }
}
