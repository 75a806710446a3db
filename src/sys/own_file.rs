//! The file of the running gpurun, also when valgrind or the dynamic loader has started it.

use std::io;
use std::path::PathBuf;

/// The running gpurun, even if its file has been replaced since.
pub const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// The path of the running program.
pub fn own_path() -> io::Result<PathBuf> {
    // SAFETY: it takes no pointer.
    let kernel_loaded_no_loader = unsafe { libc::getauxval(libc::AT_BASE) } == 0;
    let is_run_by_loader = kernel_loaded_no_loader && !cfg!(target_feature = "crt-static");
    match std::env::args_os().next() {
        Some(name) if is_run_by_loader => std::fs::canonicalize(name),
        _ => std::env::current_exe(),
    }
}

/// What to execute to start gpurun again. That is [`OWN_EXECUTABLE`], unless the kernel takes it to
/// mean valgrind or the loader.
pub fn restart_path() -> PathBuf {
    // valgrind answers for /proc/self/exe itself, but not for this other name of it.
    match (own_path(), std::fs::read_link("/proc/thread-self/exe")) {
        (Ok(own), Ok(executed)) if own != executed && own.is_file() => own,
        _ => OWN_EXECUTABLE.into(),
    }
}
