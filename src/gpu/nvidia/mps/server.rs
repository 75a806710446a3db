//! What the daemon's server needs in order to start, and why it did not.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::control::CONTROL;
use crate::sys::{Env, command};

const SERVER: &str = "nvidia-cuda-mps-server";

/// The server's program. The one that came with the control program is of the same version.
fn find(env: &Env) -> Option<PathBuf> {
    let control = env.find_program(CONTROL)?;
    let controls = [control.canonicalize().ok()?, control];
    let beside = controls.iter().filter_map(|program| program.parent());
    let folders = beside.flat_map(|folder| [folder.to_owned(), folder.join("../sbin")]);
    let folders = folders.chain(env.search_path("PATH")).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(SERVER)).find(|path| command::is_executable(path))
}

/// The `PATH` for a daemon, which looks for its server there. Debian's is in `/usr/sbin`.
pub fn search_path(env: &Env) -> Option<OsString> {
    let folder = std::path::absolute(find(env)?.parent()?).ok()?;
    std::env::join_paths([folder].into_iter().chain(env.search_path("PATH"))).ok()
}

/// The descriptors that a server for several GPUs reserves, by NVIDIA's guide.
fn files_needed(gpus: usize) -> u64 {
    4161 * gpus as u64 + 64
}

/// Raises this process's limit of open files as far as it may, for the server to inherit.
pub fn raise_file_limit(gpus: usize) {
    const ADVISED: u64 = 16384;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (files_needed(gpus) + ADVISED).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// Why a server has ended.
#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error("{SERVER} is neither on PATH nor in /usr/sbin")]
    NotInstalled,
    #[error("{logged} (ulimit -Hn is {limit}, and for {gpus} GPUs it needs {})", files_needed(*gpus))]
    TooFewFiles { logged: String, limit: u64, gpus: usize },
    #[error("{logged}")]
    Other { logged: String },
}

/// Why a server for so many GPUs has ended, from the logs in a folder.
pub fn why_it_ended(env: &Env, folder: &Path, gpus: usize) -> ServerError {
    if find(env).is_none() {
        return ServerError::NotInstalled;
    }
    let logged = complaint(&logs(folder)).unwrap_or("its log gives no reason".into());
    match getrlimit(Resource::Nofile).maximum {
        Some(limit) if gpus > 1 && limit < files_needed(gpus) => {
            ServerError::TooFewFiles { logged, limit, gpus }
        }
        _ => ServerError::Other { logged },
    }
}

/// All that the daemon and its server have logged.
pub fn logs(folder: &Path) -> String {
    let read = |name| crate::sys::read_value(folder.join(name)).unwrap_or_default();
    ["server.log", "control.log", "output.log"].map(read).join("\n")
}

/// The line of a log that says most about a failure, without its time stamp.
fn complaint(log: &str) -> Option<String> {
    let lines = log.lines().map(|line| line.split_once("] ").map_or(line, |(_, text)| text));
    let holding = |word: &str| lines.clone().find(|line| line.to_lowercase().contains(word));
    ["fail", "error", "exited with"].into_iter().find_map(holding).map(str::to_owned)
}
