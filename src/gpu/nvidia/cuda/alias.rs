//! Leading cudarc to the right library.
//!
//! Programs load `libcuda.so.1`. cudarc tries `libcuda.so` first, which is often the toolkit's stub,
//! and takes no path. So a helper process puts a private folder first on its search path, and
//! links that name there to the library that it has loaded as a program would.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::gpu::nvidia::DriverError;
use crate::sys::{self, Env, command, reason};

/// The name that cudarc tries first.
pub const NAME: &str = "libcuda.so";

/// Holds the folder, in a helper that has started again with it.
const VARIABLE: &str = "GPURUN_INTERNAL_ALIAS";

/// The private folder. It is removed when this is dropped.
pub struct AliasFolder(PathBuf);

impl AliasFolder {
    /// The loader reads its search path only when a process starts. So the first call makes the
    /// folder and starts this process again, and the call in the new process returns.
    /// Call it before reading standard input.
    pub fn enter(env: &Env) -> Result<AliasFolder, DriverError> {
        if let Some(path) = env.path(VARIABLE).map(PathBuf::from)
            && env.search_path("LD_LIBRARY_PATH").first() == Some(&path)
        {
            return Ok(AliasFolder(path));
        }
        let folder = AliasFolder::create()?;
        let search_path = env.prepended("LD_LIBRARY_PATH", &folder.0);
        let mut again = Command::new(sys::restart_path());
        let mut words = std::env::args_os();
        again.arg0(words.next().unwrap_or_default()).args(words);
        let error =
            command::exec(again.env("LD_LIBRARY_PATH", search_path).env(VARIABLE, &folder.0));
        Err(DriverError::Other(format!("cannot start a helper process: {}", reason(&error))))
    }

    fn create() -> Result<AliasFolder, DriverError> {
        const PREFIX: &str = "gpurun-cuda-";
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700));
        let create_in = |parent: &str| {
            sys::remove_abandoned(parent.as_ref(), PREFIX);
            builder.tempdir_in(parent).map(|folder| AliasFolder(folder.keep()))
        };
        create_in("/dev/shm").or_else(|_| create_in("/tmp")).map_err(|error| {
            DriverError::Other(format!(
                "to ask CUDA, gpurun needs a folder in /dev/shm or /tmp ({}); make one of them writable",
                reason(&error)
            ))
        })
    }

    /// Makes [`NAME`] lead to `library`.
    pub fn link(&self, library: &Path) -> std::io::Result<()> {
        symlink(library.canonicalize()?, self.0.join(NAME))
    }
}

impl Drop for AliasFolder {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.0.join(NAME));
        let _ = fs::remove_dir(&self.0);
    }
}
