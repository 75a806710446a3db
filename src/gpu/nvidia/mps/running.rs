//! A daemon that CUDA would join unasked: the site's, Slurm's, an outer job's or another user's.
//! gpurun never stops it.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::variables::PIPE_VARIABLE;
use crate::gpu::mask;
use crate::sys::process::Process;
use crate::sys::{self, Env, socket};

/// The folder in which CUDA looks for a daemon.
pub fn folder_of(env: &Env) -> PathBuf {
    env.path(PIPE_VARIABLE).map_or("/tmp/nvidia-mps".into(), PathBuf::from)
}

/// A daemon that listens.
pub struct Running {
    /// Where.
    pub folder: PathBuf,
    /// The user who started it.
    pub owner: u32,
    process: Option<Process>,
}

impl Running {
    /// Looks where CUDA would. This connects and hangs up, which makes no client.
    pub fn find(env: &Env) -> Option<Running> {
        let folder = folder_of(env);
        let control = folder.join("control");
        let owner = control.metadata().ok()?.uid();
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let line =
            net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).ok()?;
        match net::connect(&line, &SocketAddrUnix::new(control).ok()?) {
            Ok(()) | Err(Errno::AGAIN) => {
                let process = Process::read(socket::peer(&line).pid as u32);
                Some(Running { folder, owner, process })
            }
            Err(_) => None,
        }
    }

    /// Root's daemon serves every user in turn. Any other serves only its owner.
    pub fn admits_us(&self) -> bool {
        self.owner == 0 || self.owner == sys::uid()
    }

    /// The variables that chose its GPUs; `None` if this user may not read them.
    pub fn device_variables(&self) -> Option<Vec<(&'static str, OsString)>> {
        let mut variables = Vec::new();
        for name in [mask::CUDA, mask::CUDA_ORDER] {
            let value = self.process.as_ref()?.look_up(name).ok()?;
            variables.extend(value.map(|value| (name, value.into())));
        }
        Some(variables)
    }
}
