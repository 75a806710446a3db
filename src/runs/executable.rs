//! The gpurun that runs are started with, also after an upgrade has replaced or removed its file.
//!
//! A process can always start its own executable again. A launcher cannot, least of all on another
//! node: it needs a path. So once the file is gone, the runs get a copy in the folder of the results.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::config::prefix_of_command;
use crate::sys;
use crate::sys::command::is_executable;

/// The copy's installation, within the folder of the results.
const SPARE: &str = ".gpurun";

/// Tells a file from what it was before it was replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileVersion {
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl FileVersion {
    /// `None` if there is no such file.
    pub fn of(path: &Path) -> Option<FileVersion> {
        let file = path.metadata().ok()?;
        Some(FileVersion { inode: file.ino(), size: file.len(), modified: file.modified().ok() })
    }
}

#[derive(Clone, PartialEq)]
enum ExecutableState {
    /// The file is still where it was.
    Installed,
    Copied(PathBuf),
    /// The file is gone, and no copy can be run. Only runs without a launcher still work.
    Lost,
}

/// This process's executable. A copy of it is removed when this is dropped.
pub struct OwnExecutable {
    installed: PathBuf,
    /// Leads to the running code, whatever becomes of the installed file.
    running: PathBuf,
    spare: PathBuf,
    state: ExecutableState,
}

impl OwnExecutable {
    /// `folder` is that of the results.
    pub fn new(folder: &Path) -> OwnExecutable {
        let spare = folder.join(SPARE);
        // A farm that was killed may have left one.
        let _ = fs::remove_dir_all(&spare);
        let (installed, running) = (sys::own_path().unwrap_or_default(), sys::restart_path());
        OwnExecutable { installed, running, spare, state: ExecutableState::Installed }
    }

    /// What to start the next run with.
    pub fn for_run(&mut self) -> &Path {
        let is_in_place = || FileVersion::of(&self.installed) == FileVersion::of(&self.running);
        if self.state == ExecutableState::Installed && !is_in_place() {
            let copy = self.copy().ok().filter(|copy| is_executable(copy));
            self.state = copy.map_or(ExecutableState::Lost, ExecutableState::Copied);
        }
        match &self.state {
            ExecutableState::Copied(copy) => copy,
            ExecutableState::Installed | ExecutableState::Lost => &self.running,
        }
    }

    /// The path that a run gives its launcher, as of the last [`OwnExecutable::for_run`].
    pub fn path_for_ranks(&self) -> PathBuf {
        match &self.state {
            ExecutableState::Copied(copy) => copy.clone(),
            ExecutableState::Installed | ExecutableState::Lost => self.installed.clone(),
        }
    }

    /// Whether launchers can no longer start it.
    pub fn is_lost(&self) -> bool {
        self.state == ExecutableState::Lost
    }

    fn copy(&self) -> io::Result<PathBuf> {
        let copy = self.spare.join("bin/gpurun");
        fs::create_dir_all(self.spare.join("bin"))?;
        fs::copy(&self.running, &copy)?;
        // The copy must read the same site's configuration.
        if let Some(prefix) = prefix_of_command(&self.installed) {
            symlink(prefix.join("etc"), self.spare.join("etc"))?;
        }
        Ok(copy)
    }
}

impl Drop for OwnExecutable {
    fn drop(&mut self) {
        if self.state != ExecutableState::Installed {
            let _ = fs::remove_dir_all(&self.spare);
        }
    }
}
