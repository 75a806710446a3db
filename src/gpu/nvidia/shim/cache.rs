//! The user's private cache of shims and unpacked packages.
//!
//! An entry is named by a hash of what it was made from, and appears by one rename. So jobs that
//! start together, and nodes that share a home folder, can only ever agree.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::sys::{self, Env};

pub struct Cache {
    pub root: PathBuf,
}

impl Cache {
    /// Opens the first place that is ours alone and can stand in `LD_LIBRARY_PATH`.
    pub fn open(env: &Env) -> Option<Cache> {
        let absolute = |name| env.path(name).filter(|path| path.is_absolute());
        let users_cache = match absolute("XDG_CACHE_HOME") {
            Some(folder) => Some(folder.to_owned()),
            None => absolute("HOME").map(|home| home.join(".cache")),
        };
        let in_home = users_cache.map(|folder| folder.join("gpurun/shim"));
        let in_tmp = PathBuf::from(format!("/tmp/gpurun-shim-{}", sys::uid()));
        let root = in_home.into_iter().chain([in_tmp]).find(|path| prepare(path))?;
        Some(Cache { root })
    }

    pub fn entries(&self) -> Vec<PathBuf> {
        sys::list_dir(&self.root)
            .into_iter()
            .filter(|path| !sys::file_name(path).starts_with('.'))
            .collect()
    }

    /// The entry for `key`, which `fill` makes if it is not there yet.
    pub fn entry(
        &self,
        label: &str,
        key: &[u8],
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let path = self.root.join(format!("{label}-{:016x}", sys::stable_hash(key)));
        if path.is_dir() {
            return Ok(path);
        }
        sys::remove_abandoned(&self.root, ".");
        let make = || {
            let draft = tempfile::Builder::new().prefix(".").tempdir_in(&self.root)?;
            fill(draft.path())?;
            fs::rename(draft.path(), &path).map(|()| drop(draft.keep()))
        };
        match make() {
            Err(error) if !path.is_dir() => Err(error),
            // Another job may have made it first.
            _ => Ok(path),
        }
    }
}

/// Makes the folder if need be, and says whether it is fit to hold the cache.
fn prepare(path: &Path) -> bool {
    let is_private = |metadata: fs::Metadata| {
        metadata.is_dir() && metadata.uid() == sys::uid() && metadata.mode() & 0o022 == 0
    };
    let suits_search_path = !path.as_os_str().as_bytes().iter().any(|byte| b":;$\n".contains(byte));
    suits_search_path
        && DirBuilder::new().recursive(true).mode(0o700).create(path).is_ok()
        && fs::symlink_metadata(path).is_ok_and(is_private)
        && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}
