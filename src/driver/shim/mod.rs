//! Repairing a mismatch between the kernel module and the driver's libraries, without root.
//!
//! The libraries must be of the module's exact version. Where a set of that version can be found,
//! links to it go into a private folder, which is put first on the search path. Nothing is
//! downloaded, and the system is never touched.

mod cache;
mod sources;

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::helper::Helper;
use super::{DriverError, cuda, loader, nvml};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use cache::Cache;
use sources::Found;

/// A folder of libraries that have been shown to work with the loaded module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shim {
    /// The folder, as a string that may hold any bytes.
    folder: OsString,
    /// What was wrong, and what is used instead.
    pub summary: String,
}

/// The library that keeps the driver from working.
#[derive(Clone, Debug)]
pub struct Trouble {
    /// The version that the kernel module needs.
    pub module: String,
    /// The file that is loaded in its place.
    pub library: Option<PathBuf>,
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the NVIDIA kernel module is {}, but ", self.module)?;
        match self
            .library
            .as_deref()
            .map(|path| (quote(path), loader::is_stub(path), loader::version_of(path)))
        {
            Some((path, true, _)) => {
                write!(f, "the toolkit's stub {path} is loaded in place of the driver")
            }
            Some((path, _, Some(version))) => write!(f, "the libraries are {version} ({path})"),
            Some((path, ..)) => write!(f, "{path} does not work with it"),
            None => write!(f, "its libraries are not on the search path"),
        }
    }
}

impl Trouble {
    /// A `libcuda` that is not the module's, and that fails. A healthy node answers by file names
    /// alone; CUDA is started only for a library of another version, which may be a valid
    /// forward-compatibility one.
    pub fn with_cuda(module: &str, helper: &Helper) -> Option<Trouble> {
        let trouble = |library| Some(Trouble { module: module.to_owned(), library: Some(library) });
        // Some programs open the library by its shorter name, which is the stub's.
        let short = crate::sys::command::search_path("LD_LIBRARY_PATH")
            .into_iter()
            .map(|folder| folder.join("libcuda.so"))
            .find(|path| path.exists());
        let library = loader::resolve(cuda::LIBRARY)?;
        if let Some(stub) = short
            .and_then(|path| path.canonicalize().ok())
            .into_iter()
            .chain([library.clone()])
            .find(|path| loader::is_stub(path))
        {
            return trouble(stub);
        }
        let fails =
            || matches!(helper.cuda_devices(None), Err(DriverError::Mismatch | DriverError::Stub));
        if loader::version_of(&library).as_deref() != Some(module) && fails() {
            trouble(library)
        } else {
            None
        }
    }

    /// Finds matching libraries, links them, and proves them by loading them.
    pub fn repair(&self, from: Option<&Path>, helper: &Helper) -> Result<Shim, DriverError> {
        let fail =
            |cause: String| DriverError::Unrepaired { trouble: self.to_string(), cure: cause };
        if let Some(source) = from.filter(|source| !source.is_dir() && !sources::is_package(source))
        {
            return Err(fail(format!(
                "--shim-from {} is neither a folder nor a .deb file",
                quote(source)
            )));
        }
        let cache = Cache::open().map_err(fail)?;
        let found = sources::search(&self.module, from, &cache).map_err(fail)?;
        let has = |stem: &str| found.libraries.contains_key(&format!("{stem}.so.{}", self.module));
        let origin = found
            .origin
            .as_ref()
            .filter(|_| has("libcuda") || has("libnvidia-ml"))
            .ok_or_else(|| fail(self.how_to_obtain(&found)))?;
        let folder = cache.entry(&self.module, &(&found.libraries, &found.programs), |folder| {
            link(&found, folder)
        });
        let folder = folder.map_err(|error| {
            fail(format!("no shim can be made in {} ({error})", quote(&cache.root)))
        })?;
        let summary = format!("{self}; using the {} libraries from {}", self.module, quote(origin));
        let shim = Shim { folder: folder.into(), summary };

        let nvml_works = if has("libnvidia-ml") { helper.start_nvml(&shim) } else { Ok(()) };
        match nvml_works.and(helper.cuda_devices(Some(&shim)).map(drop)) {
            Ok(()) | Err(DriverError::NoDevice | DriverError::NoPermission) => Ok(shim),
            Err(error) => Err(fail(format!(
                "those from {} do not work either ({error}): {}",
                quote(origin),
                self.how_to_obtain(&found)
            ))),
        }
    }

    fn how_to_obtain(&self, found: &Found) -> String {
        let (version, places) =
            (&self.module, found.looked_in.iter().map(quote).collect::<Vec<_>>().join(", "));
        let file = format!("NVIDIA-Linux-{}-{version}.run", std::env::consts::ARCH);
        format!(
            "no full set of {version} libraries is in {places}; get {file} from NVIDIA's driver archive, run \
             `sh {file} -x --target ~/nvidia-{version}` and add `--shim-from ~/nvidia-{version}`, or have an administrator reboot"
        )
    }
}

/// The loader finds a library only by its soname, and some programs ask for the bare `.so`.
fn link(found: &Found, folder: &Path) -> io::Result<()> {
    for (name, target) in &found.libraries {
        let stem = name.split(".so").next().unwrap_or(name);
        let soname = Linking::read(target)
            .and_then(|linking| linking.soname)
            .filter(|soname| !soname.contains('/'));
        for alias in [name.clone(), soname.unwrap_or(format!("{stem}.so.1")), format!("{stem}.so")]
        {
            if !folder.join(&alias).is_symlink() {
                symlink(target, folder.join(alias))?;
            }
        }
    }
    if !found.programs.is_empty() {
        std::fs::create_dir(folder.join("bin"))?;
    }
    found
        .programs
        .iter()
        .try_for_each(|(name, target)| symlink(target, folder.join("bin").join(name)))
}

impl Shim {
    /// The folder of links.
    pub fn folder(&self) -> &Path {
        Path::new(&self.folder)
    }

    /// The folder to load NVML from, if the shim has one.
    pub fn nvml_folder(&self) -> Option<&Path> {
        Some(self.folder()).filter(|folder| folder.join(nvml::LIBRARY).exists())
    }

    /// The search paths of the calling process, with the shim put first.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let folders =
            [("LD_LIBRARY_PATH", self.folder().to_owned()), ("PATH", self.folder().join("bin"))];
        let prepend = |(name, folder): (&'static str, PathBuf)| {
            let rest = std::env::var_os(name).filter(|rest| !rest.is_empty());
            (
                name,
                [folder.into_os_string()]
                    .into_iter()
                    .chain(rest)
                    .collect::<Vec<_>>()
                    .join(":".as_ref()),
            )
        };
        folders.into_iter().filter(|(_, folder)| folder.is_dir()).map(prepend).collect()
    }

    /// Loads the libraries into this process, where a change to the search path would come too
    /// late. Whatever asks for one by its soname afterwards gets these.
    pub fn load(&self) -> Result<(), String> {
        use libloading::os::unix::{Library, RTLD_LAZY};
        // Those that libcuda loads come before it.
        let stems = [
            "libnvidia-gpucomp",
            "libnvidia-ptxjitcompiler",
            "libnvidia-nvvm",
            "libnvidia-nvvm70",
            "libnvidia-ml",
            "libcuda",
        ];
        for path in stems
            .iter()
            .map(|stem| self.folder().join(format!("{stem}.so")))
            .filter(|path| path.exists())
        {
            // SAFETY: these are the driver's libraries, and another process has loaded them unharmed.
            let library = unsafe { Library::open(Some(&path), RTLD_LAZY) };
            library
                .map_err(|error| format!("{}; but they cannot be loaded ({error})", self.summary))?
                .into_raw();
        }
        // SAFETY: nothing new is loaded, and the function is only looked up.
        let in_use = unsafe {
            Library::open(Some(cuda::LIBRARY), RTLD_LAZY | libc::RTLD_NOLOAD)
                .and_then(|cuda| cuda.get::<*const ()>(b"cuInit"))
        };
        let in_use = in_use
            .ok()
            .and_then(|function| loader::file_holding(function.into_raw())?.canonicalize().ok());
        match in_use
            .zip(self.folder().join(cuda::LIBRARY).canonicalize().ok())
            .filter(|(theirs, ours)| theirs != ours)
        {
            Some((theirs, _)) => Err(format!(
                "this process has loaded {} already, which does not suit the kernel module; start it under gpurun",
                quote(theirs)
            )),
            None => Ok(()),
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
