//! The user's private cache of shims and unpacked packages.
//!
//! An entry is named by a hash of what it was made from, and appears by one rename. So jobs that
//! start together, and nodes that share a home folder, can only ever agree.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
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
        let variable = |name| env.path(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let places = home.map(|home| home.join("gpurun/shim")).into_iter().chain([format!(
            "/tmp/gpurun-shim-{}",
            sys::uid()
        )
        .into()]);
        let usable = |path: &PathBuf| {
            let private = |metadata: fs::Metadata| {
                metadata.is_dir() && metadata.uid() == sys::uid() && metadata.mode() & 0o022 == 0
            };
            !path.as_os_str().as_bytes().iter().any(|byte| b":;$\n".contains(byte))
                && DirBuilder::new().recursive(true).mode(0o700).create(path).is_ok()
                && fs::symlink_metadata(path).is_ok_and(private)
                && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
        };
        places.into_iter().find(usable).map(|root| Cache { root })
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
        key: &impl Hash,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        let path = self.root.join(format!("{label}-{:016x}", hasher.finish()));
        if path.is_dir() {
            return Ok(path);
        }
        sys::remove_abandoned(&self.root, ".");
        let draft = self.root.join(format!(".{}", sys::random_name()));
        let made = fs::create_dir(&draft)
            .and_then(|()| fill(&draft))
            .and_then(|()| fs::rename(&draft, &path));
        let _ = fs::remove_dir_all(&draft);
        made.or_else(|error| if path.is_dir() { Ok(()) } else { Err(error) }).map(|()| path)
    }
}
