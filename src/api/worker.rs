//! Telling the workers of a pool from other child processes.

use procfs_core::FromRead;
use procfs_core::process::{Stat, StatFlags};

use crate::site::Identity;
use crate::site::launcher::LAUNCHERS;
use crate::sys::Env;
use crate::sys::process::Process;

/// What is in the command line of the new interpreters that Python's multiprocessing and joblib start.
const WORKER_MARKS: [&str; 2] = ["--multiprocessing-fork", "popen_loky_posix"];

/// The same for multiprocessing's fork server, which may import the main module.
const FORK_SERVER_MARK: &str = "from multiprocessing.forkserver import";

/// The name that PyTorch gives the processes of a `DataLoader`.
const DATA_LOADER: &str = "pt_data_worker";

/// What a process is to its parent.
#[derive(Clone, Copy, PartialEq)]
pub enum Kinship {
    /// A program of its own.
    Program,
    /// A copy of its parent's program, which takes a part of the work.
    Worker,
    /// A copy that needs no GPU of its own: it prepares data for its parent, or forks its workers.
    Assistant,
}

impl Kinship {
    pub fn of(process: &Process) -> Kinship {
        let command = process.command_line();
        if process.name == DATA_LOADER {
            Kinship::Assistant
        } else if is_fork(process) || WORKER_MARKS.iter().any(|mark| command.contains(mark)) {
            Kinship::Worker
        } else if command.contains(FORK_SERVER_MARK) {
            Kinship::Assistant
        } else {
            Kinship::Program
        }
    }

    pub fn of_this_process() -> Kinship {
        Process::current().map_or(Kinship::Program, |me| Kinship::of(&me))
    }
}

/// Whether it has started no program since it was forked.
fn is_fork(process: &Process) -> bool {
    let stat = Stat::from_file(format!("/proc/{}/stat", process.id.pid));
    stat.is_ok_and(|stat| stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0)
}

/// The ancestors that this process is a copy of, the nearest first.
pub fn originals(launch: &Identity) -> Vec<Process> {
    let lineage = Process::current().into_iter().flat_map(Process::lineage);
    let mut found = Vec::new();
    for process in lineage.take_while(|process| Some(process.id.pid) != launch.launcher_pid) {
        let is_last = Kinship::of(&process) == Kinship::Program;
        found.push(process);
        if is_last {
            break;
        }
    }
    found.into_iter().skip(1).collect()
}

/// The `LOCAL_RANK` that the parent has given this process, as Lightning does without a launcher.
pub fn local_rank_from_parent(env: &Env) -> Option<usize> {
    let name = LAUNCHERS.iter().find(|launcher| launcher.device_is_local_rank)?.local_rank_variable;
    let parent = Process::read(Process::current()?.parent)?;
    if parent.was_given(name, env.text(name)?)? { None } else { env.number(name) }
}
