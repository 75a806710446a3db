//! The job's MPS daemon, which lets the kernels of ranks that share a GPU run at the same time.

mod daemon;
mod folder;
mod keeper;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

pub use folder::sweep;
pub use keeper::{KEEPER, Order, keep};

use crate::node::Gpu;
use crate::sys::command;

/// The program that starts and commands the daemon.
pub const CONTROL: &str = "nvidia-cuda-mps-control";
/// The variable that leads CUDA to a daemon.
pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";

/// The folder of a daemon that this process's CUDA would join unasked: the site's, Slurm's, or an
/// outer job's. gpurun uses such a daemon and never stops it.
pub fn running_daemon() -> Option<PathBuf> {
    let folder = std::env::var_os(PIPE_VARIABLE)
        .filter(|path| !path.is_empty())
        .map_or("/tmp/nvidia-mps".into(), PathBuf::from);
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).ok()?;
    let answer = net::connect(&socket, &SocketAddrUnix::new(folder.join("control")).ok()?);
    matches!(answer, Ok(()) | Err(rustix::io::Errno::AGAIN)).then_some(folder)
}

/// Whether the daemon that this process would join lists `pid` among its clients.
pub fn has_client(pid: u32) -> bool {
    clients(|| Command::new(CONTROL), Duration::from_secs(10)).contains(&pid)
}

/// The pids of the clients of the daemon that `control` reaches.
fn clients(control: impl Fn() -> Command, limit: Duration) -> Vec<u32> {
    let ask = |request: String| {
        let answer = command::run(&mut control(), &request, limit);
        let text = answer.map(|output| output.stdout).unwrap_or_default();
        text.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u32>>()
    };
    let servers = ask("get_server_list\n".into());
    servers.iter().flat_map(|server| ask(format!("get_client_list {server}\n"))).collect()
}

/// How many clients one GPU takes under a driver.
pub fn client_limit(gpu: &Gpu, driver: Option<&str>) -> usize {
    const VOLTA: u32 = 7;
    match (gpu.capability, driver.and_then(crate::driver::branch)) {
        (Some((major, _)), _) if major < VOLTA => 16,
        (_, Some(590..)) => 60,
        _ => 48,
    }
}
