//! What gpurun needs from Linux: CPU lists and binding, `/proc`, signals, and helper commands
//! that run under a time limit. Nothing here knows about GPUs or ranks.

pub mod affinity;
pub mod command;
pub mod descendants;
pub mod elf;
mod env;
mod id_set;
pub mod inheritance;
pub mod interrupt;
pub mod libraries;
pub mod process;
pub mod quota;
pub mod relay;
pub mod sidecar;
pub mod signals;
pub mod socket;

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use env::Env;
pub use id_set::{CpuSet, IdSet, IdSetError, MAX_CPUS};

/// The running gpurun, even if its file has been replaced since.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// This machine's name without its domain.
pub fn host_name() -> String {
    let uname = rustix::system::uname();
    uname.nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}

/// The effective user id.
pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// An environment variable, if it is set to some text.
pub fn var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An environment variable that holds a count.
pub fn number_var(name: &str) -> Option<usize> {
    var(name)?.trim().parse().ok()
}

/// The trimmed content of a small file in `/proc` or `/sys`.
pub fn read_value(path: impl AsRef<Path>) -> Option<String> {
    // These files give no size, so `fs::read` would ask for it in vain and then read 32 bytes at a time.
    let mut bytes = Vec::with_capacity(1024);
    std::fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// The entries of a folder in name order; none if it cannot be read.
pub fn list_dir(path: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Removes this user's subfolders whose names start with `prefix` and that have not changed for an
/// hour. It is for folders that live for moments, and were left by a crash.
pub fn remove_abandoned(parent: &Path, prefix: &str) {
    use std::os::unix::fs::MetadataExt;
    let is_abandoned = |folder: std::fs::Metadata| {
        let age = folder.modified().ok().and_then(|time| time.elapsed().ok());
        folder.is_dir() && folder.uid() == uid() && age > Some(std::time::Duration::from_secs(3600))
    };
    for path in list_dir(parent) {
        if file_name(&path).starts_with(prefix) && path.symlink_metadata().is_ok_and(is_abandoned) {
            let _ = std::fs::remove_dir_all(path);
        }
    }
}

/// The entries of a folder that are numbers, such as the processes in `/proc`.
pub fn list_numbers(path: impl AsRef<Path>) -> Vec<u32> {
    let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Replaces a file in one step, so that a reader never sees half of it.
pub fn replace_file(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let fresh = path.with_file_name(format!(".gpurun-{}", random_name()));
    let written = std::fs::write(&fresh, content).and_then(|()| std::fs::rename(&fresh, path));
    written.inspect_err(|_| _ = std::fs::remove_file(&fresh))
}

/// A path with its leading `~` or `~USER` replaced by the home folder, as a shell does.
pub fn expand_home(path: OsString) -> OsString {
    let mut parts = Path::new(&path).iter();
    let user = parts.next().and_then(|first| first.to_str()?.strip_prefix('~'));
    let home =
        user.and_then(|user| if user.is_empty() { std::env::home_dir() } else { home_of(user) });
    home.map(|home| home.join(parts.as_path()).into()).unwrap_or(path)
}

fn home_of(user: &str) -> Option<PathBuf> {
    let user = CString::new(user).ok()?;
    let (mut entry, mut found, mut text) = (MaybeUninit::uninit(), std::ptr::null_mut(), [0; 4096]);
    // SAFETY: on success `found` points at `entry`, whose strings lie in `text`.
    unsafe {
        libc::getpwnam_r(
            user.as_ptr(),
            entry.as_mut_ptr(),
            text.as_mut_ptr(),
            text.len(),
            &mut found,
        );
        Some(OsStr::from_bytes(CStr::from_ptr(found.as_ref()?.pw_dir).to_bytes()).into())
    }
}

/// The last part of a path, as text.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// An I/O error without its "(os error 2)".
pub fn reason(error: &std::io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or(&text).to_owned()
}

/// A name that another user cannot guess.
pub fn random_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// A user's login name, or else the number.
pub fn user_name(uid: u32) -> String {
    let (mut entry, mut found, mut text) = (MaybeUninit::uninit(), std::ptr::null_mut(), [0; 4096]);
    // SAFETY: on success `found` points at `entry`, whose strings lie in `text`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        found.as_ref().map_or(uid.to_string(), |entry| {
            CStr::from_ptr(entry.pw_name).to_string_lossy().into_owned()
        })
    }
}
