//! Finding the library that keeps the driver from working, and making the shim that replaces it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::cache::Cache;
use super::parts::{self, DriverPart};
use super::sources::{self, Found};
use super::{Shim, packages};
use crate::gpu::helper::Helper;
use crate::gpu::nvidia::driver::{self, DriverError, START_CONTAINER};
use crate::gpu::nvidia::{cuda, nvml};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::{Env, loader, reason};

/// The library that keeps the driver from working.
#[derive(Clone, Debug)]
pub struct Trouble {
    /// The version that the kernel module needs. WSL has no module, and so no version.
    pub module: Option<String>,
    /// The file that is loaded in its place.
    pub library: Option<PathBuf>,
}

/// A shim, which may mend CUDA alone.
pub struct Repair {
    /// The libraries to use.
    pub shim: Shim,
    /// Why NVML is not among them.
    pub without_nvml: Option<DriverError>,
}

/// The `libcuda` that programs would load.
#[derive(Clone)]
pub struct CudaFile {
    path: PathBuf,
    /// Whether it is a stub, or cut short.
    is_unusable: bool,
}

impl CudaFile {
    /// Searches as the dynamic loader would, and loads nothing.
    pub fn find(env: &Env) -> Option<CudaFile> {
        let path = loader::resolve(env, cuda::LIBRARY)?;
        // Some programs open the library by its shorter name, which is the stub's.
        let folders = env.search_path("LD_LIBRARY_PATH");
        let short = folders.iter().find_map(|folder| folder.join("libcuda.so").canonicalize().ok());
        let path = short.filter(|file| driver::is_stub(file)).unwrap_or(path);
        let is_unusable = driver::is_stub(&path) || loader::is_truncated(&path);
        Some(CudaFile { path, is_unusable })
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(module) = &self.module {
            write!(f, "the NVIDIA kernel module is {module}, but ")?;
        }
        let Some(library) = &self.library else {
            return write!(f, "{} is not on the search path", nvml::LIBRARY);
        };
        let path = quote(library);
        if driver::is_stub(library) {
            return write!(f, "the toolkit's stub {path} is loaded in place of the driver");
        }
        if loader::is_truncated(library) {
            return write!(f, "the file {path} is cut short");
        }
        match driver::version_of(library) {
            Some(version) if Some(&version) != self.module.as_ref() => {
                write!(f, "the libraries are {version} ({path})")
            }
            _ => write!(f, "{path} does not work with it"),
        }
    }
}

impl Trouble {
    /// A `libcuda` that is not the module's, and that fails. A healthy node answers by file names
    /// alone; CUDA is started only for a library of another version, which may be a valid
    /// forward-compatibility one.
    pub fn with_cuda(module: &str, file: CudaFile, helper: &Helper) -> Option<Trouble> {
        let fails =
            || matches!(helper.cuda_devices(None), Err(DriverError::Mismatch | DriverError::Stub));
        let is_other_version = driver::version_of(&file.path).as_deref() != Some(module);
        (file.is_unusable || (is_other_version && fails()))
            .then(|| Trouble { module: Some(module.to_owned()), library: Some(file.path) })
    }

    /// The error that this is not repaired.
    pub fn unrepaired(&self, cause: impl Into<String>, fix: impl Into<String>) -> DriverError {
        DriverError::Unrepaired { trouble: self.to_string(), cause: cause.into(), fix: fix.into() }
    }

    /// Finds matching libraries, links them, and proves them by loading them.
    pub fn repair(&self, from: Option<&Path>, helper: &Helper) -> Result<Repair, DriverError> {
        if let Some(source) = from.filter(|path| !path.is_dir() && !packages::is_package(path)) {
            let cause = format!("--shim-from {} is neither a folder nor a package", quote(source));
            let fix = "name a .deb file, an .rpm file or a folder, such as the one that `sh FILE.run -x` makes";
            return Err(self.unrepaired(cause, fix));
        }
        let cache = Cache::open(&helper.env)
            .ok_or_else(|| self.no_cache("there is no private folder for a shim"))?;
        let found = self.search(&helper.env, from, &cache)?;
        let origin = self.judge(&helper.env, &found, &cache)?;
        let label = self.module.as_deref().unwrap_or("unversioned");
        let folder = cache
            .entry(label, &found.cache_key(), |folder| link(&found, folder))
            .map_err(|error| {
                self.no_cache(&format!(
                    "no shim can be made in {} ({})",
                    quote(&cache.root),
                    reason(&error)
                ))
            })?;
        // Beside libraries that were only shadowed, the system has the other parts.
        let is_apart =
            from.is_some() || packages::is_package(origin) || origin.starts_with(&cache.root);
        let shim =
            Shim::new(folder, self.to_string(), self.describe_repair(&found, origin, is_apart));

        self.prove(parts::CUDA, helper.cuda_devices(Some(&shim)).map(drop), &found, origin)?;
        if !found.has(parts::NVML) {
            return Ok(Repair { shim, without_nvml: Some(self.lacking(parts::NVML, origin)) });
        }
        self.prove(parts::NVML, helper.start_nvml(Some(&shim)), &found, origin)?;
        Ok(Repair { shim, without_nvml: None })
    }

    /// Where the libraries are from, if a shim of them would mend anything.
    fn judge<'a>(
        &self,
        env: &Env,
        found: &'a Found,
        cache: &Cache,
    ) -> Result<&'a Path, DriverError> {
        if let Some(file) = found.damaged.first()
            && !found.is_complete()
        {
            let fix = if file.starts_with(&cache.root) {
                format!("delete {}, and give --shim-from again", quote(&cache.root))
            } else {
                "install it again, or give --shim-from a whole copy".into()
            };
            return Err(self.unrepaired(format!("{} is damaged", quote(file)), fix));
        }
        let origin = match &found.origin {
            Some(origin) if found.has(parts::CUDA) || found.has(parts::NVML) => origin,
            _ => return Err(self.nothing_found(found)),
        };
        let is_stub = self.library.as_deref().is_some_and(driver::is_stub);
        if !found.has(parts::NVML) && found.is_loaded_anyway(env, cuda::LIBRARY) && !is_stub {
            return Err(self.lacking(parts::NVML, origin));
        }
        Ok(origin)
    }

    /// Fails unless a library's start under the shim shows it to be the right one.
    fn prove(
        &self,
        part: DriverPart,
        started: Result<(), DriverError>,
        found: &Found,
        origin: &Path,
    ) -> Result<(), DriverError> {
        match started {
            Ok(()) => Ok(()),
            // These are faults of the machine, which the right library reports too.
            Err(DriverError::NoDevice | DriverError::NoPermission | DriverError::Start(_)) => {
                Ok(())
            }
            Err(_) if !found.has(part) => Err(self.lacking(part, origin)),
            Err(error) => {
                let cause = format!("those from {} do not work either ({error})", quote(origin));
                Err(self.unrepaired(cause, self.how_to_obtain()))
            }
        }
    }

    fn no_cache(&self, cause: &str) -> DriverError {
        self.unrepaired(cause, "set XDG_CACHE_HOME to a folder of your own")
    }

    fn search(&self, env: &Env, from: Option<&Path>, cache: &Cache) -> Result<Found, DriverError> {
        let mut found = Found::default();
        if let Some(version) = &self.module {
            found = sources::search(env, version, from, cache)
                .map_err(|error| self.unrepaired(error.to_string(), error.fix()))?;
        }
        if self.library.as_deref().is_some_and(driver::is_stub) {
            found.take_behind_stubs(env, self.module.as_deref());
        }
        Ok(found)
    }

    fn describe_repair(&self, found: &Found, origin: &Path, is_apart: bool) -> String {
        let version = self.module.as_deref().unwrap_or("driver's");
        let mut text = format!("using the {version} libraries from {}", quote(origin));
        let missing: Vec<&str> =
            parts::ALL.iter().filter(|part| !found.has(**part)).map(|part| part.name).collect();
        if is_apart && !missing.is_empty() {
            text += &format!(", but found no {} of that version", missing.join(" or "));
        }
        text
    }

    fn lacking(&self, part: DriverPart, origin: &Path) -> DriverError {
        let version = self.module.as_deref().unwrap_or("1");
        self.unrepaired(
            format!("no {}.so.{version} is with the libraries from {}", part.name, quote(origin)),
            format!(
                "put its package ({}) in one folder with the others, under its own name, and give that to --shim-from",
                part.packages
            ),
        )
    }

    fn nothing_found(&self, found: &Found) -> DriverError {
        let Some(version) = &self.module else {
            let fix =
                "take the stubs folder out of LD_LIBRARY_PATH, on a machine with NVIDIA's driver";
            return self.unrepaired("no driver library is behind it", fix);
        };
        let places: Vec<String> = found.looked_in.iter().map(quote).collect();
        let cause =
            format!("no library or package with {version} in its name is in {}", places.join(", "));
        self.unrepaired(cause, self.how_to_obtain())
    }

    fn how_to_obtain(&self) -> String {
        let Some(version) = &self.module else {
            return "take the stubs folder out of LD_LIBRARY_PATH".into();
        };
        let file = format!("NVIDIA-Linux-{}-{version}.run", std::env::consts::ARCH);
        let obtain = format!(
            "get {file} from NVIDIA's driver archive, run `sh {file} -x --target ~/nvidia-{version}` \
             and add `--shim-from ~/nvidia-{version}`"
        );
        // A reboot helps only where an upgrade has installed libraries of another version.
        match self.library.as_deref().and_then(driver::version_of) {
            Some(_) => format!("{obtain}, or have an administrator reboot"),
            None => format!("{START_CONTAINER}, and elsewhere {obtain}"),
        }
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
