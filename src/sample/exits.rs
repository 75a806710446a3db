//! How ranks end. Since Linux 6.15 a pidfd tells that to a process that is not their parent.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{PidfdFlags, pidfd_open};

use super::recording::RankRecord;
use crate::sys::command::poll;
use crate::sys::process::{ProcessId, to_pid};

/// Each takes a descriptor, of which a process often has only 1024.
const MAX_RANKS: usize = 512;
/// How long a launcher may take to wait for a rank that has ended.
const REAPING_TIME: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct ExitWatch(Vec<RankHandle>);

struct RankHandle {
    rank: usize,
    process: ProcessId,
    pidfd: OwnedFd,
}

enum PidfdAnswer {
    /// It runs, or its parent has yet to wait for it.
    NotYet,
    Ended(ExitStatus),
    /// This kernel does not tell.
    Unknown,
}

impl RankHandle {
    fn ask(&self) -> PidfdAnswer {
        // SAFETY: all zeroes is a valid pidfd_info.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        info.mask = libc::PIDFD_INFO_EXIT.into();
        // SAFETY: the kernel writes at most one pidfd_info, whose size is part of the request.
        if unsafe { libc::ioctl(self.pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &mut info) } != 0 {
            PidfdAnswer::Unknown
        } else if info.mask & u64::from(libc::PIDFD_INFO_EXIT) == 0 {
            PidfdAnswer::NotYet
        } else {
            PidfdAnswer::Ended(ExitStatus::from_raw(info.exit_code))
        }
    }
}

impl ExitWatch {
    /// Starts watching those of `processes` that have a record.
    pub fn add(&mut self, processes: &[(usize, ProcessId)], records: &[RankRecord]) {
        let open = |&(rank, process): &(usize, ProcessId)| {
            records.iter().find(|record| record.rank == rank)?;
            let pidfd = pidfd_open(to_pid(process.pid)?, PidfdFlags::empty()).ok()?;
            // Or the pid may have been another process's by then.
            process.is_alive().then_some(RankHandle { rank, process, pidfd })
        };
        let room = MAX_RANKS - self.0.len();
        self.0.extend(processes.iter().filter_map(open).take(room));
    }

    /// Notes the ranks that have ended, and stops watching them.
    pub fn collect(&mut self, records: &mut [RankRecord]) {
        self.0.retain(|handle| match handle.ask() {
            PidfdAnswer::NotYet => true,
            PidfdAnswer::Unknown => false,
            PidfdAnswer::Ended(status) => {
                if let Some(record) = records.iter_mut().find(|record| record.rank == handle.rank) {
                    // What a supervisor has said of its program counts for more than its own end.
                    record.exit.get_or_insert(status.into());
                }
                false
            }
        });
    }

    /// The same, with a moment's wait for ranks that have only just ended.
    pub fn collect_last(&mut self, records: &mut [RankRecord]) {
        poll(REAPING_TIME, || {
            self.collect(records);
            self.0.iter().all(|handle| handle.process.is_alive()).then_some(())
        });
    }
}
