//! What a user has asked to have watched.

use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::site::launcher::srun::RunningJob;
use crate::sys::command::quote;
use crate::sys::process::{self, Process, ProcessId};
use crate::sys::{self, read_value, user_name};

const LIST_OWN: &str = "ps -fu $USER lists your processes on this node";

#[derive(Clone, Serialize, Deserialize)]
pub enum WatchTarget {
    /// These processes of this node, with their descendants.
    Processes(Vec<ProcessId>),
    /// All that a Slurm job runs, on all its nodes.
    Job(RunningJob),
}

impl WatchTarget {
    /// Each word holds pids with commas or spaces between them, as `pgrep` and `pidof` print them.
    pub fn of_pids(words: &[String]) -> Result<WatchTarget, Fault> {
        let mut processes = Vec::new();
        for word in words {
            let mut pids =
                word.split([',', ' ', '\n', '\t']).filter(|pid| !pid.is_empty()).peekable();
            if pids.peek().is_none() {
                return Err(Fault::usage(format!(
                    "--pid {}: it names no process; {LIST_OWN}",
                    quote(word)
                )));
            }
            for pid in pids {
                let process = watchable(pid)
                    .map_err(|cause| Fault::usage(format!("--pid {}: {cause}", quote(pid))))?;
                if !processes.contains(&process) {
                    processes.push(process);
                }
            }
        }
        Ok(WatchTarget::Processes(processes))
    }

    /// Tells its report's folder from those of others: `pid-123`, `job-45`.
    pub fn label(&self) -> String {
        match self {
            WatchTarget::Processes(processes) => {
                format!("pid-{}", processes.first().map_or(0, |first| first.pid))
            }
            WatchTarget::Job(job) => format!("job-{}", job.name()),
        }
    }
}

/// The process with this pid. The error is the cause and the fix.
fn watchable(text: &str) -> Result<ProcessId, String> {
    let pid = text.parse().ok().filter(|&pid| process::to_pid(pid).is_some());
    let pid = pid.ok_or_else(|| format!("not a pid, which is a number from 1 up; {LIST_OWN}"))?;
    if pid == std::process::id() {
        return Err("that is this command itself; name the job's process".into());
    }
    let Some(process) = Process::read(pid) else {
        let is_hidden = ProcessId { pid, start: 0 }.is_alive();
        let cause = if is_hidden {
            "it is another user's process".into()
        } else {
            format!(
                "no such process runs on {}; for a Slurm job on other nodes, use --job",
                sys::host_name()
            )
        };
        return Err(format!("{cause}; {LIST_OWN}"));
    };
    if let Some(owner) = thread_group(pid).filter(|&owner| owner != pid) {
        return Err(format!("that is a thread of process {owner}; use --pid {owner}"));
    }
    if !process.is_running() {
        return Err(format!("{} has ended, and is only a zombie; {LIST_OWN}", process.name));
    }
    if let Some(uid) = process.uid().filter(|&uid| uid != sys::uid() && sys::uid() != 0) {
        return Err(format!(
            "{} runs as the user {}, and only your own can be watched; {LIST_OWN}",
            process.name,
            user_name(uid)
        ));
    }
    // In a container, pid 1 is often the job itself.
    let is_init = pid == 1 && process::in_first_namespace();
    let is_kernels =
        process.resident_bytes() == 0 && process.threads == 1 && process.arguments().is_empty();
    if is_init || is_kernels {
        return Err(format!("{} is part of the system, and no job; {LIST_OWN}", process.name));
    }
    Ok(process.id)
}

/// `/proc` answers for a thread's id as if it were a process.
fn thread_group(pid: u32) -> Option<u32> {
    let status = read_value(format!("/proc/{pid}/status"))?;
    status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}
