//! gpurun's own launcher: plain processes on this node, for programs without MPI.

use std::ffi::OsString;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::flavour::Flavour;
use super::{Launch, Layout};
use crate::fault::Fault;
use crate::sys::process::ProcessId;
use crate::sys::reason;
use crate::sys::signals::{self, Signals, shell_status};

/// The variable that holds a process's rank.
pub const RANK: &str = "GPURUN_LAUNCH_RANK";
/// The variable that holds the number of ranks.
pub const SIZE: &str = "GPURUN_LAUNCH_SIZE";
/// The variable that names the launching process.
pub const PARENT: &str = "GPURUN_LAUNCH_PARENT";

/// How long ranks get to end by themselves after another has failed.
const GRACE: Duration = Duration::from_secs(3);

pub(super) fn launch(
    layout: &Layout,
    flavour: &Flavour,
    extra: &[OsString],
) -> Result<Launch, Fault> {
    match flavour {
        Flavour::Known(mpi) if layout.ranks > 1 => Err(Fault::failed(format!(
            "--launcher local: the program uses {}, so its ranks would not form one job; drop the option, or add --mpi none",
            mpi.family
        ))),
        _ if layout.nodes > Some(1) || layout.hosts.len() > 1 => Err(Fault::usage(
            "the job spans several nodes, and plain processes stay on this one; use a Slurm job or --launcher mpirun",
        )),
        _ if !extra.is_empty() => Err(Fault::usage(
            "--launcher-arg: the ranks start as plain processes, with no launcher; add --launcher mpirun",
        )),
        _ => Ok(Launch::default()),
    }
}

/// Runs `ranks` copies of a command, and returns the status of the first that fails, which ends
/// the others. Standard input goes to rank 0, unless the output is to be `collected`.
pub fn run(
    command: &[OsString],
    ranks: usize,
    collected: Option<&std::fs::File>,
) -> Result<u8, Fault> {
    let signals = Signals::hold();
    let me = ProcessId::current().to_string();
    let mut running: Vec<Child> = Vec::new();
    let mut outcome = Ok(0);
    for rank in 0..ranks {
        let mut process = Command::new(&command[0]);
        process
            .args(&command[1..])
            .env(RANK, rank.to_string())
            .env(SIZE, ranks.to_string())
            .env(PARENT, &me);
        if rank > 0 || collected.is_some() {
            process.stdin(Stdio::null());
        }
        let redirected =
            collected.map_or(Ok(()), |file| file.try_clone().map(|file| _ = process.stdout(file)));
        match redirected.and_then(|()| signals.spawn(&mut process, Signal::KILL)) {
            Ok(child) => running.push(child),
            Err(error) => {
                outcome = Err(Fault::failed(format!(
                    "cannot start rank {rank} of {ranks}: {}; use fewer",
                    reason(&error)
                )));
                break;
            }
        }
    }

    let mut failed_at: Option<Instant> = None;
    let mut asked_to_end = false;
    loop {
        running.retain_mut(|child| match child.try_wait() {
            Ok(None) => true,
            ended => {
                if outcome == Ok(0) {
                    outcome = Ok(ended.ok().flatten().map_or(1, shell_status));
                }
                false
            }
        });
        if running.is_empty() {
            return outcome;
        }
        if outcome != Ok(0) && failed_at.is_none() {
            failed_at = Some(Instant::now());
            // Ranks that are handling a signal from the user are left to finish that.
            running
                .iter()
                .filter(|_| !asked_to_end)
                .for_each(|child| signals::send(child, libc::SIGTERM));
        }
        if failed_at.is_some_and(|time| time.elapsed() > GRACE) {
            running.iter().for_each(|child| signals::send(child, libc::SIGKILL));
        }
        if let Some(signal) = signals.next(Duration::from_millis(500)) {
            asked_to_end |= signal.is_fatal();
            running.iter().for_each(|child| signal.forward(child));
        }
    }
}
