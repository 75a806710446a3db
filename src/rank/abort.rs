//! Ending the whole job, so that no other rank waits in `MPI_Init` for one that will never come.

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use super::Identity;
use crate::launch::Launcher;
use crate::sys::{command, number_var, var};

const LIMIT: Duration = Duration::from_secs(10);

/// Open MPI, torchrun, gpurun's own launcher and its `srun --kill-on-bad-exit` end the job when a
/// rank exits. Hydra and a plain srun have to be told.
pub fn end_job(identity: &Identity, launched: bool, status: u8) {
    match identity.launcher {
        Some(Launcher::Hydra | Launcher::Mvapich) => drop(abort_through_pmi(status)),
        Some(Launcher::Srun) if !launched => drop(cancel_step()),
        _ => {}
    }
}

fn abort_through_pmi(status: u8) -> Option<()> {
    // SAFETY: the launcher keeps this descriptor open for us; if not, the calls just fail.
    let pmi = unsafe { BorrowedFd::borrow_raw(i32::try_from(number_var("PMI_FD")?).ok()?) };
    sockopt::set_socket_timeout(pmi, sockopt::Timeout::Recv, Some(LIMIT)).ok()?;
    send(pmi, b"cmd=init pmi_version=1 pmi_subversion=1\n", SendFlags::NOSIGNAL).ok()?;
    recv(pmi, &mut [0; 256], RecvFlags::empty()).ok()?;
    // Hydra drops the output that it has not passed on yet, which may be our message.
    std::thread::sleep(Duration::from_millis(200));
    send(pmi, format!("cmd=abort exitcode={status}\n").as_bytes(), SendFlags::NOSIGNAL)
        .ok()
        .map(drop)
}

fn cancel_step() -> Option<String> {
    let step = format!("{}.{}", var("SLURM_JOB_ID")?, var("SLURM_STEP_ID")?);
    command::stdout(Command::new("scancel").arg(step), LIMIT)
}
