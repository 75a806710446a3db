//! A shim that has been made, and the ways to put it to use.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LAZY};
use serde::{Deserialize, Serialize};

use crate::gpu::nvidia::{cuda, nvml};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::{Env, loader};

/// Those that libcuda loads come before it.
const LOAD_ORDER: [&str; 6] = [
    "libnvidia-gpucomp",
    "libnvidia-ptxjitcompiler",
    "libnvidia-nvvm",
    "libnvidia-nvvm70",
    "libnvidia-ml",
    "libcuda",
];

/// Why a shim cannot serve a process that is running already.
#[derive(Debug, thiserror::Error)]
pub enum ShimLoadError {
    /// The dynamic loader refuses one of its libraries.
    #[error("{summary}; but they cannot be loaded ({error})")]
    Unloadable { summary: String, error: libloading::Error },
    /// The process has another `libcuda`.
    #[error(
        "this process has loaded {} already, which does not suit the kernel module; start it under gpurun",
        quote(loaded)
    )]
    TooLate { loaded: PathBuf },
}

/// A folder of libraries that have been shown to work with the loaded module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shim {
    /// The folder, as a string that may hold any bytes.
    folder: OsString,
    /// What was wrong, and what is used instead.
    pub summary: String,
    /// What was wrong, alone. The first release sends only the summary.
    #[serde(default)]
    pub trouble: String,
    /// What is used instead, alone.
    #[serde(default)]
    pub repair: String,
}

impl Shim {
    /// The shim in `folder`, which makes `repair` for `trouble`.
    pub fn new(folder: PathBuf, trouble: String, repair: String) -> Shim {
        Shim { folder: folder.into(), summary: format!("{trouble}; {repair}"), trouble, repair }
    }

    /// The folder of links.
    pub fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    /// The folder to load NVML from, if the shim has one.
    pub fn nvml_folder(&self) -> Option<&Path> {
        Some(self.folder()).filter(|folder| folder.join(nvml::LIBRARY).exists())
    }

    /// The search paths of the calling process, with the shim put first.
    pub fn variables(&self, env: &Env) -> Vec<(&'static str, OsString)> {
        let folders =
            [("LD_LIBRARY_PATH", self.folder().to_owned()), ("PATH", self.folder().join("bin"))];
        let prepend = |(name, folder): (_, PathBuf)| (name, env.prepended(name, &folder));
        folders.into_iter().filter(|(_, folder)| folder.is_dir()).map(prepend).collect()
    }

    /// Loads the libraries into this process, where a change to the search path would come too
    /// late. Whatever asks for one by its soname afterwards gets these.
    pub fn load(&self) -> Result<(), ShimLoadError> {
        let files = LOAD_ORDER.map(|stem| self.folder().join(format!("{stem}.so")));
        for file in files.iter().filter(|file| file.exists()) {
            // SAFETY: these are the driver's libraries, and another process has loaded them unharmed.
            let library = unsafe { Library::open(Some(file), RTLD_LAZY) };
            let unloadable =
                |error| ShimLoadError::Unloadable { summary: self.summary.clone(), error };
            library.map_err(unloadable)?.into_raw();
        }
        let ours = self.folder().join(cuda::LIBRARY).canonicalize();
        match (loaded_cuda(), ours) {
            (Some(loaded), Ok(ours)) if loaded != ours => Err(ShimLoadError::TooLate { loaded }),
            _ => Ok(()),
        }
    }

    /// A warning if the program's `DT_RPATH`, which outranks the search path, leads to other driver libraries.
    pub fn defeated_by(&self, program: &Path) -> Option<String> {
        let rpath = Linking::read(program)?.rpath;
        let mut theirs = rpath.iter().flat_map(|folder| {
            [cuda::LIBRARY, nvml::LIBRARY].map(|name| (folder.join(name), self.folder().join(name)))
        });
        let (other, ours) = theirs.find(|(other, ours)| {
            loader::is_loadable(other) && other.canonicalize().ok() != ours.canonicalize().ok()
        })?;
        Some(format!(
            "the DT_RPATH of {} loads {} in spite of the shim; set LD_PRELOAD={}, or link with -Wl,--enable-new-dtags",
            quote(program),
            quote(other),
            quote(ours)
        ))
    }
}

/// The file of the `libcuda` that this process has loaded.
fn loaded_cuda() -> Option<PathBuf> {
    // SAFETY: nothing new is loaded, and the function is only looked up.
    let function = unsafe {
        Library::open(Some(cuda::LIBRARY), RTLD_LAZY | libc::RTLD_NOLOAD)
            .and_then(|cuda| cuda.get::<*const ()>(b"cuInit"))
    };
    loader::file_holding(function.ok()?.into_raw())?.canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_form_is_read_and_sent() {
        let first = serde_json::json!({"folder": {"Unix": [47]}, "summary": "A; B"});
        assert_eq!(serde_json::from_value::<Shim>(first.clone()).unwrap().summary, "A; B");
        let sent = serde_json::json!(Shim::new("/".into(), "A".into(), "B".into()));
        assert_eq!((&sent["folder"], &sent["summary"]), (&first["folder"], &first["summary"]));
    }
}
