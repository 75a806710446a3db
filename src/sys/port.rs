//! TCP ports for a program to listen on. gpurun itself sends nothing over them.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

/// A free port, which the kernel then gives to no other caller for a minute.
///
/// A connection that the listening side closes first leaves its port in `TIME_WAIT`. That outlasts
/// `exec`, and does not hinder a server that sets `SO_REUSEADDR`, as PyTorch's does.
pub fn reserve() -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?;
    let port = listener.local_addr()?.port();
    let client = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    drop(listener.accept()?);
    drop(client);
    Ok(port)
}

/// Fails if a server could not listen on `port`.
pub fn check_free(port: u16) -> io::Result<()> {
    TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_is_free_for_a_server_and_is_not_given_out_again() {
        // By chance alone, so many would hold dozens of pairs.
        let ports: Vec<u16> = (0..1000).map(|_| reserve().unwrap()).collect();
        assert_eq!(std::collections::HashSet::<&u16>::from_iter(&ports).len(), ports.len());
        check_free(ports[0]).unwrap();
        let _server = TcpListener::bind((Ipv4Addr::LOCALHOST, ports[0])).unwrap();
        assert_eq!(check_free(ports[0]).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    }
}
