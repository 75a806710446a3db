//! Where the job's other launches have their ranks, so that launches side by side do not pile up.
//!
//! Slurm puts a step that overlaps others on the first nodes that are idle, or else simply on the
//! first. So each launch states its nodes in the names of abstract sockets, which other launches on
//! the same host can list. The names vanish with the process, however it ends.

use std::io;
use std::time::Duration;

use crate::sys::command::poll;
use crate::sys::socket::Listener;
use crate::sys::{random_name, uid};

const LOCK_WAIT: Duration = Duration::from_secs(10);

/// The most names that one launch holds, since each takes a file descriptor.
const MAX_NAMES: usize = 256;

/// One launch's turn to choose its nodes.
pub struct Turn {
    prefix: String,
    _lock: Listener,
}

impl Turn {
    pub fn wait(job: &str) -> io::Result<Turn> {
        let prefix = format!("gpurun/occupancy/{}/{job}/", uid());
        let lock = poll(LOCK_WAIT, || Listener::bind(&format!("{prefix}lock")).transpose());
        let lock = lock.ok_or_else(|| io::Error::other("another one keeps its turn"))??;
        Ok(Turn { prefix, _lock: lock })
    }

    /// The other launches' ranks on each of the job's nodes.
    pub fn taken(&self, nodes: usize) -> io::Result<Vec<usize>> {
        let sockets = std::fs::read("/proc/net/unix")?;
        let sockets = String::from_utf8_lossy(&sockets);
        let mut taken = vec![0; nodes];
        for (_, name) in sockets.lines().filter_map(|line| line.split_once(&self.prefix)) {
            let numbers = name.split('/').take(3).map_while(|number| number.parse::<u32>().ok());
            if let [first, count, ranks] =
                numbers.map(|number| number as usize).collect::<Vec<_>>()[..]
            {
                taken.iter_mut().skip(first).take(count).for_each(|taken| *taken += ranks);
            }
        }
        Ok(taken)
    }

    /// States this launch's ranks on each node, for as long as the result is kept.
    pub fn take(self, counts: &[usize]) -> io::Result<Vec<Listener>> {
        let (mut names, mut first) = (Vec::new(), 0);
        for run in counts.chunk_by(|a, b| a == b) {
            if run[0] > 0 && names.len() < MAX_NAMES {
                let name =
                    format!("{}{first}/{}/{}/{}", self.prefix, run.len(), run[0], random_name());
                names.extend(Listener::bind(&name)?);
            }
            first += run.len();
        }
        Ok(names)
    }
}
