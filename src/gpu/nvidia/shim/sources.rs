//! Where the libraries of one driver version may be lying about.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::packages::{self, UnpackError, unpack};
use super::parts::{self, DriverPart};
use crate::gpu::nvidia::{cuda, driver, nvml};
use crate::sys::{Env, command, file_name, list_dir, loader};

const PACKAGE_CACHE: &str = "/var/cache/apt/archives";
/// These check the library's version too, so they are taken along where a source has them.
const PROGRAMS: [&str; 3] = ["nvidia-smi", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server"];

/// The files of one version, by name.
#[derive(Default)]
pub struct Found {
    pub libraries: BTreeMap<String, PathBuf>,
    pub programs: BTreeMap<String, PathBuf>,
    /// Libraries of the version that are cut short.
    pub damaged: Vec<PathBuf>,
    /// The places that were searched.
    pub looked_in: Vec<PathBuf>,
    /// The place of the first library found.
    pub origin: Option<PathBuf>,
}

/// The user's source comes first, and packages, which have to be unpacked, last.
pub fn search(
    env: &Env,
    version: &str,
    from: Option<&Path>,
    cache: &Cache,
) -> Result<Found, UnpackError> {
    let mut found = Found::default();
    if let Some(source) = from {
        let packages = if source.is_dir() {
            packages::in_folder(source, version)
        } else {
            with_siblings(source, version)
        };
        found.take_tree(source, source, version);
        for package in packages {
            found.take_tree(&unpack(&package, cache)?, &package, version);
        }
    }
    for folder in usual_folders(env, version) {
        found.take_libraries(&folder, &folder, version);
    }
    for earlier in cache.entries() {
        found.take_tree(&earlier, &earlier, version);
    }
    found.looked_in.retain(|place| !place.starts_with(&cache.root));
    found.looked_in.push(PACKAGE_CACHE.into());
    if !found.is_complete() {
        for package in packages::in_folder(Path::new(PACKAGE_CACHE), version) {
            found.take_tree(&unpack(&package, cache)?, &package, version);
        }
    }
    Ok(found)
}

fn usual_folders(env: &Env, version: &str) -> Vec<PathBuf> {
    let beside = [nvml::LIBRARY, cuda::LIBRARY]
        .into_iter()
        .flat_map(|soname| loader::candidates(env, soname));
    let mut folders: Vec<PathBuf> = beside
        .filter_map(|library| Some(library.canonicalize().ok()?.parent()?.to_owned()))
        .collect();
    folders.extend(env.search_path("LD_LIBRARY_PATH"));
    for system in loader::system_folders() {
        let in_driver_container =
            Path::new("/run/nvidia/driver").join(system.strip_prefix("/").unwrap_or(&system));
        // Debian has a folder for each variant of the driver: current, tesla-535 and so on.
        folders.extend(list_dir(system.join("nvidia")));
        folders.extend([system.join("nvidia"), in_driver_container, system]);
    }
    folders.extend(
        ["/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/.singularity.d/libs"]
            .map(PathBuf::from),
    );
    let toolkits =
        list_dir("/usr/local").into_iter().filter(|path| file_name(path).starts_with("cuda"));
    folders.extend(toolkits.map(|toolkit| toolkit.join("compat")));
    let runtime = format!(
        "runtime/org.freedesktop.Platform.GL.nvidia-{}/{}",
        version.replace('.', "-"),
        std::env::consts::ARCH
    );
    let homes = env.path("HOME").map(|home| home.join(".local/share/flatpak"));
    for installation in homes.into_iter().chain(["/var/lib/flatpak".into()]) {
        folders.extend(
            list_dir(installation.join(&runtime)).iter().flat_map(|branch| {
                ["extra", "lib"].map(|sub| branch.join("active/files").join(sub))
            }),
        );
    }
    folders
}

/// A package, and the others of its driver that lie beside it.
fn with_siblings(package: &Path, version: &str) -> Vec<PathBuf> {
    let folder = package.parent().filter(|folder| *folder != Path::new("")).unwrap_or(".".as_ref());
    let mut all = packages::in_folder(folder, version);
    all.retain(|sibling| sibling.file_name() != package.file_name());
    all.insert(0, package.to_owned());
    all
}

impl Found {
    /// Whether a library or a program is among the files.
    pub fn has(&self, part: DriverPart) -> bool {
        let stem = format!("{}.so.", part.name);
        self.programs.contains_key(part.name)
            || self.libraries.keys().any(|name| name.starts_with(&stem))
    }

    /// Bytes that tell this set of files from any other.
    pub fn cache_key(&self) -> Vec<u8> {
        let files = self.libraries.iter().chain(&self.programs);
        let words = files.flat_map(|(name, path)| [name.as_bytes(), path.as_os_str().as_bytes()]);
        words.collect::<Vec<_>>().join(&0)
    }

    /// Whether both NVML and CUDA are.
    pub fn is_complete(&self) -> bool {
        self.has(parts::CUDA) && self.has(parts::NVML)
    }

    /// Whether the file that was found for a library is the one that the loader takes without a shim.
    pub fn is_loaded_anyway(&self, env: &Env, soname: &str) -> bool {
        loader::resolve(env, soname)
            .is_some_and(|file| self.libraries.values().any(|found| *found == file))
    }

    /// Takes the libraries that the loader would find if there were no stubs. Their names need not
    /// hold a version, as on WSL, but one that is there must be the module's.
    pub fn take_behind_stubs(&mut self, env: &Env, version: Option<&str>) {
        for (part, soname) in [(parts::CUDA, cuda::LIBRARY), (parts::NVML, nvml::LIBRARY)] {
            let mut files =
                loader::candidates(env, soname).filter_map(|link| link.canonicalize().ok());
            let suits = |file: &PathBuf| {
                let own = driver::version_of(file);
                !driver::is_stub(file) && (own.is_none() || version.is_none())
            };
            if !self.has(part)
                && let Some(file) = files.find(suits)
            {
                self.origin = self.origin.take().or(file.parent().map(Path::to_owned));
                self.libraries.insert(soname.to_owned(), file);
            }
        }
    }

    /// Searches a folder and, to a modest depth and size, those below it.
    fn take_tree(&mut self, root: &Path, origin: &Path, version: &str) {
        let mut level = vec![root.to_owned()];
        let before = self.libraries.len();
        let mut all = Vec::new();
        for _ in 0..6 {
            level.truncate(500);
            all.extend(level.iter().cloned());
            level = level
                .iter()
                .flat_map(list_dir)
                .filter(|path| path.is_dir() && !path.is_symlink())
                .collect();
        }
        all.iter().for_each(|folder| self.take_libraries(folder, origin, version));
        // A program's name does not tell its version, so it counts only beside such libraries, or in such a package.
        if self.libraries.len() > before || file_name(origin).contains(version) {
            all.iter().for_each(|folder| self.take_programs(folder));
        }
    }

    fn take_libraries(&mut self, folder: &Path, origin: &Path, version: &str) {
        if folder.is_dir() && !self.looked_in.iter().any(|known| known == origin) {
            self.looked_in.push(origin.to_owned());
        }
        let ending = format!(".so.{version}");
        let has_cuda = folder.join(format!("libcuda{ending}")).exists();
        for path in list_dir(folder) {
            let name = file_name(&path);
            // libcuda loads this one by a name that has no driver version in it.
            let is_nvvm70 = has_cuda && name.starts_with("libnvidia-nvvm70.so.");
            if !name.ends_with(&ending) && !is_nvvm70 {
                continue;
            }
            if loader::is_truncated(&path) {
                self.damaged.push(path);
            } else if loader::is_loadable(&path)
                && let Ok(real) = path.canonicalize()
            {
                self.libraries.entry(name).or_insert(real);
                self.origin.get_or_insert_with(|| origin.to_owned());
            }
        }
    }

    fn take_programs(&mut self, folder: &Path) {
        for name in PROGRAMS {
            let path = folder.join(name);
            if command::is_executable(&path)
                && let Ok(real) = path.canonicalize()
            {
                self.programs.entry(name.to_owned()).or_insert(real);
            }
        }
    }
}
