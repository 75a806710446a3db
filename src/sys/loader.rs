//! Which file the dynamic loader would take for a library, found without loading it.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Env, OWN_EXECUTABLE};

/// The loader's own folders.
pub fn system_folders() -> Vec<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    [&multiarch, "/usr/lib64", "/lib64", "/usr/lib"].map(PathBuf::from).to_vec()
}

/// Whether a file is a library for this machine: not empty, as container images leave them, and
/// not the 32-bit copy that has the same name.
pub fn is_loadable(path: &Path) -> bool {
    let header = |path: &Path| {
        let mut bytes = [0; 20];
        std::fs::File::open(path).ok()?.read_exact(&mut bytes).ok()?;
        // The magic number, word size and byte order; then the processor.
        Some([&bytes[..6], &bytes[18..]].concat())
    };
    path.is_file() && header(path).is_some_and(|own| Some(own) == header(OWN_EXECUTABLE.as_ref()))
}

/// Whether a library has been cut short, as by a full disk. Loading it would crash the process.
pub fn is_truncated(library: &Path) -> bool {
    let expected_and_actual = || {
        let (mut file, mut bytes) = (std::fs::File::open(library).ok()?, [0; 64]);
        file.read_exact(&mut bytes).ok()?;
        let header = goblin::elf::Elf::parse_header(&bytes).ok()?;
        // The table of sections comes last.
        let table = u64::from(header.e_shnum) * u64::from(header.e_shentsize);
        Some((header.e_shoff.saturating_add(table), file.metadata().ok()?.len()))
    };
    expected_and_actual().is_some_and(|(expected, actual)| actual < expected)
}

/// Every file that could serve `soname`, in the loader's order.
pub fn candidates<'a>(env: &Env, soname: &'a str) -> impl Iterator<Item = PathBuf> + use<'a> {
    let in_folders =
        move |folders: Vec<PathBuf>| folders.into_iter().map(move |folder| folder.join(soname));
    let cached = std::iter::once_with(move || cached(soname).unwrap_or_default()).flatten();
    in_folders(env.search_path("LD_LIBRARY_PATH"))
        .chain(cached)
        .chain(in_folders(system_folders()))
        .filter(|path| is_loadable(path))
}

/// The file that would serve `soname`, with links followed.
pub fn resolve(env: &Env, soname: &str) -> Option<PathBuf> {
    candidates(env, soname).next()?.canonicalize().ok()
}

/// The entries of `/etc/ld.so.cache`: a header of 48 bytes, then 24 for each library.
fn cached(soname: &str) -> Option<Vec<PathBuf>> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    let file = std::fs::read("/etc/ld.so.cache").ok()?;
    // Older systems put a table of another format first.
    let cache = &file[file.windows(MAGIC.len()).position(|window| window == MAGIC)?..];
    let number =
        |at: usize| Some(u32::from_ne_bytes(cache.get(at..at + 4)?.try_into().ok()?) as usize);
    let text = |at: usize| {
        std::ffi::CStr::from_bytes_until_nul(cache.get(number(at)?..)?).ok()?.to_str().ok()
    };
    let entries = (0..number(MAGIC.len())?.min(cache.len() / 24)).map(|i| 48 + 24 * i);
    Some(
        entries
            .filter(|entry| text(entry + 4) == Some(soname))
            .filter_map(|entry| text(entry + 8))
            .map(PathBuf::from)
            .collect(),
    )
}

/// The file of the loaded code at `address`.
pub fn file_holding(address: *const std::ffi::c_void) -> Option<PathBuf> {
    // SAFETY: all zeroes is a valid Dl_info, and on success its name is a C string. The address is only looked up.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null())
            .then(|| std::ffi::CStr::from_ptr(info.dli_fname))?
    };
    Some(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name.to_bytes()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_cache_is_read() {
        assert!(cached("libc.so.6").unwrap().iter().any(|path| is_loadable(path)));
    }
}
