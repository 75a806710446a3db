//! Ending the whole job, so that no other rank waits in `MPI_Init` for one that will never come.

use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::Command;
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use super::Identity;
use super::scheduler::slurm;
use crate::launch::Launcher;
use crate::sys::{command, number_var, var};

const LIMIT: Duration = Duration::from_secs(10);

/// Open MPI, torchrun and `gpurun -n` end the job when a rank fails. Hydra and a plain srun have
/// to be told.
pub fn end_job(identity: &Identity, launched: bool, status: u8) {
    match identity.launcher {
        Some(Launcher::Hydra | Launcher::Mvapich) => {
            // Hydra tells no size when it offers a port in place of a descriptor.
            let by_port = !identity.size_is_known && var("PMI_PORT").is_some();
            abort_through_pmi(status, by_port);
        }
        Some(Launcher::Srun) if !launched => drop(cancel_step()),
        _ => {}
    }
}

fn abort_through_pmi(status: u8, by_port: bool) -> Option<()> {
    let connection = if by_port { Some(connect_to_port()?) } else { None };
    let pmi = match &connection {
        Some(connection) => connection.as_fd(),
        // SAFETY: the launcher keeps this descriptor open for us; if not, the calls just fail.
        None => unsafe { BorrowedFd::borrow_raw(i32::try_from(number_var("PMI_FD")?).ok()?) },
    };
    ask(pmi, "cmd=init pmi_version=1 pmi_subversion=1")?;
    // Hydra drops the output that it has not passed on yet, which may be our message.
    std::thread::sleep(Duration::from_millis(200));
    tell(pmi, &format!("cmd=abort exitcode={status}"))
}

/// Hydra's proxy on this node, under `-pmi-port`.
fn connect_to_port() -> Option<TcpStream> {
    let mut addresses = var("PMI_PORT")?.to_socket_addrs().ok()?;
    let connection =
        addresses.find_map(|address| TcpStream::connect_timeout(&address, LIMIT).ok())?;
    ask(connection.as_fd(), &format!("cmd=initack pmiid={}", var("PMI_ID")?))?;
    Some(connection)
}

fn tell(pmi: BorrowedFd, request: &str) -> Option<()> {
    send(pmi, format!("{request}\n").as_bytes(), SendFlags::NOSIGNAL).ok().map(drop)
}

fn ask(pmi: BorrowedFd, request: &str) -> Option<()> {
    sockopt::set_socket_timeout(pmi, sockopt::Timeout::Recv, Some(LIMIT)).ok()?;
    tell(pmi, request)?;
    recv(pmi, &mut [0; 256], RecvFlags::empty()).ok().map(drop)
}

fn cancel_step() -> Option<String> {
    command::stdout(Command::new("scancel").arg(slurm::step_id()?), LIMIT)
}
