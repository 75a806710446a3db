//! Ending a job through the PMI of MPICH's launchers, which do not end it when a rank fails.

use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use super::interface::Abort;
use crate::sys::Env;

const LIMIT: Duration = Duration::from_secs(10);

pub fn abort(env: &Env, abort: &Abort) {
    // Hydra tells no size when it offers a port in place of a descriptor.
    let by_port = !abort.size_is_known && env.has("PMI_PORT");
    send_abort(env, abort.status, by_port);
}

fn send_abort(env: &Env, status: u8, by_port: bool) -> Option<()> {
    let connection = if by_port { Some(connect_to_port(env)?) } else { None };
    let pmi = match &connection {
        Some(connection) => connection.as_fd(),
        // SAFETY: the launcher keeps this descriptor open for us; if not, the calls just fail.
        None => unsafe { BorrowedFd::borrow_raw(i32::try_from(env.number("PMI_FD")?).ok()?) },
    };
    ask(pmi, "cmd=init pmi_version=1 pmi_subversion=1")?;
    // Hydra drops the output that it has not passed on yet, which may be our message.
    std::thread::sleep(Duration::from_millis(200));
    tell(pmi, &format!("cmd=abort exitcode={status}"))
}

/// Hydra's proxy on this node, under `-pmi-port`.
fn connect_to_port(env: &Env) -> Option<TcpStream> {
    let mut addresses = env.text("PMI_PORT")?.to_socket_addrs().ok()?;
    let connection =
        addresses.find_map(|address| TcpStream::connect_timeout(&address, LIMIT).ok())?;
    ask(connection.as_fd(), &format!("cmd=initack pmiid={}", env.text("PMI_ID")?))?;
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
