//! Abstract Unix sockets between processes of one user. They leave no file behind.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::interrupt;

/// How long a process that is running may take over one message.
pub const IO_TIMEOUT: Duration = Duration::from_secs(10);

const MAX_MESSAGE: u32 = 64 << 20;

/// The shortest time limit. To the kernel, one of zero means none.
const A_MOMENT: Duration = Duration::from_millis(1);

/// Holds a name, and takes connections to it.
pub struct Listener(OwnedFd);

/// A connection that carries whole messages.
pub struct Channel(UnixStream);

/// A message as it travels: its length, and its JSON.
pub fn frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(1536);
    frame.extend([0; 4]);
    serde_json::to_writer(&mut frame, message)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_ne_bytes());
    Ok(frame)
}

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

/// Whether `event` comes before `deadline`.
fn wait_for(socket: &impl AsFd, event: PollFlags, deadline: Instant) -> io::Result<bool> {
    loop {
        let timeout =
            Timespec::try_from(interrupt::next_slice(deadline)?).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(socket, event)], Some(&timeout)) {
            Ok(0) if Instant::now() >= deadline => return Ok(false),
            Ok(0) | Err(Errno::INTR) => {}
            Ok(_) => return Ok(true),
            Err(error) => return Err(error.into()),
        }
    }
}

impl Listener {
    /// Takes a name; `None` if it is taken.
    pub fn bind(name: &str) -> io::Result<Option<Listener>> {
        let socket = socket()?;
        match net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?) {
            Err(Errno::ADDRINUSE) => return Ok(None),
            result => result?,
        }
        net::listen(&socket, i32::MAX)?;
        Ok(Some(Listener(socket)))
    }

    /// The next connection from this user; `None` once `deadline` has passed with none waiting.
    pub fn accept(&self, deadline: Instant) -> io::Result<Option<Channel>> {
        loop {
            if !wait_for(&self.0, PollFlags::IN, deadline)? {
                return Ok(None);
            }
            match Channel::of_this_user(net::accept_with(&self.0, SocketFlags::CLOEXEC)?) {
                Ok(channel) => return Ok(Some(channel)),
                // Another user's stream of connections must not keep us past the deadline.
                Err(_) if Instant::now() >= deadline => return Ok(None),
                Err(_) => {}
            }
        }
    }
}

impl From<OwnedFd> for Listener {
    fn from(socket: OwnedFd) -> Listener {
        Listener(socket)
    }
}

impl From<Listener> for OwnedFd {
    fn from(listener: Listener) -> OwnedFd {
        listener.0
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Channel {
        Channel(socket.into())
    }
}

impl Channel {
    /// Connects to a name. If another user holds it, the error is `PermissionDenied`.
    pub fn connect(name: &str, limit: Duration) -> io::Result<Channel> {
        let socket = socket()?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(limit.max(A_MOMENT)))?;
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        rustix::io::retry_on_intr(|| net::connect(&socket, &address))?;
        Channel::of_this_user(socket)
    }

    /// Two connected ends, the second for a child.
    pub fn pair() -> io::Result<(Channel, OwnedFd)> {
        UnixStream::pair().map(|(ours, theirs)| (Channel(ours), theirs.into()))
    }

    /// Whether the other end has hung up.
    pub fn is_closed(&self) -> bool {
        self.closes_in(Duration::ZERO)
    }

    /// Waits for the other end to hang up, and tells whether it has.
    pub fn closes_in(&self, limit: Duration) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::empty())];
        poll(&mut watched, Some(&Timespec::try_from(limit).unwrap_or_default())).is_ok()
            && watched[0].revents().contains(PollFlags::HUP)
    }

    fn of_this_user(socket: OwnedFd) -> io::Result<Channel> {
        if peer(&socket).uid == super::uid() {
            Ok(Channel(socket.into()))
        } else {
            Err(ErrorKind::PermissionDenied.into())
        }
    }

    /// Sends one message.
    pub fn send(&mut self, message: &impl Serialize, limit: Duration) -> io::Result<()> {
        self.send_frames(&frame(message)?, limit)
    }

    /// Sends the [`frame`] of one message, or of several together.
    pub fn send_frames(&mut self, frames: &[u8], limit: Duration) -> io::Result<()> {
        // A C program that calls the library may not be ignoring SIGPIPE.
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let mut rest = frames;
        while !rest.is_empty() {
            match net::send(&self.0, rest, flags) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::AGAIN) => self.wait_in_message(PollFlags::OUT, limit)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Receives one message. Past `limit` the error is `WouldBlock`.
    pub fn receive<T: DeserializeOwned>(&mut self, limit: Duration) -> io::Result<T> {
        if !wait_for(&self.0, PollFlags::IN, Instant::now() + limit)? {
            return Err(ErrorKind::WouldBlock.into());
        }
        let mut length = [0; 4];
        self.fill(&mut length, limit)?;
        let length = Some(u32::from_ne_bytes(length)).filter(|&length| length <= MAX_MESSAGE);
        let mut body = vec![0; length.ok_or(ErrorKind::InvalidData)? as usize];
        self.fill(&mut body, limit)?;
        Ok(serde_json::from_slice(&body)?)
    }

    fn fill(&self, mut buffer: &mut [u8], limit: Duration) -> io::Result<()> {
        while !buffer.is_empty() {
            match net::recv(&self.0, &mut *buffer, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok((count, _)) => buffer = &mut buffer[count..],
                Err(Errno::AGAIN) => self.wait_in_message(PollFlags::IN, limit)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Half a message would be of no use to anyone, so the library's caller cannot end this wait.
    fn wait_in_message(&self, event: PollFlags, limit: Duration) -> io::Result<()> {
        let deadline = Instant::now() + limit.max(A_MOMENT);
        let is_ready = interrupt::suspended(|| wait_for(&self.0, event, deadline))?;
        if is_ready { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    /// Whether the other end is known to have left some of what we sent unread.
    pub fn has_unread(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the kernel writes one integer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        bytes > 0
    }

    /// The process at the other end, while it is there and in our PID namespace.
    pub fn peer_pid(&self) -> Option<u32> {
        let pid = peer(&self.0).pid as u32;
        if pid == 0 || self.is_closed() { None } else { Some(pid) }
    }

    /// Whether this process has descriptors to spare. A new one has the lowest free number, so
    /// that of a new connection tells. Those from 1024 on would break a library that uses `select`.
    pub fn is_cheap_to_keep(&self) -> bool {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1024);
        (self.0.as_raw_fd() as u64) < limit / 4
    }
}

/// Who is at the other end of a Unix socket. The pid is 0 for a peer in another PID namespace,
/// which rustix's call cannot represent.
pub fn peer(socket: &impl AsRawFd) -> libc::ucred {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let fd = socket.as_raw_fd();
    // SAFETY: the kernel writes at most `size` bytes to `peer`.
    unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    };
    peer
}

/// A name that another user cannot guess.
pub fn random_name() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}
