//! Other processes, as `/proc` shows them.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use procfs_core::process::Status;
use procfs_core::{FromBufRead, FromRead, Uptime};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use super::env::Env;

/// The signal witness's role, and also its name: `pkill gpurun` must not look like a signal to the group.
pub const WITNESS: &str = "signal-witness";

/// A walk up the ancestors stops here, since pid reuse during it can make a loop.
pub const MAX_ANCESTORS: usize = 256;

/// Names one process and no later one: a reused pid has another start time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    /// The pid.
    pub pid: u32,
    /// Clock ticks from boot to the process's start.
    pub start: u64,
}

/// The first reading of the calling process. After a fork it is the parent's.
static OWN_ID: std::sync::OnceLock<ProcessId> = std::sync::OnceLock::new();

/// One reading of `/proc/PID/stat`.
#[derive(Clone, Debug)]
pub struct Process {
    /// Which process this is.
    pub id: ProcessId,
    /// The parent's pid; 0 at the top of a PID namespace.
    pub parent: u32,
    /// The kernel's short name for it, at most 15 bytes.
    pub name: String,
    /// Whether it has a controlling terminal.
    pub has_terminal: bool,
    /// How many threads it has.
    pub threads: usize,
    /// Whether it, or for a thread that thread, waits for a disk or a file server.
    pub is_blocked: bool,
    /// Whether a signal has stopped it.
    pub is_stopped: bool,
    /// The CPU time of it and of the children that it has waited for.
    user_ticks: u64,
    kernel_ticks: u64,
    resident_pages: u64,
    ended: bool,
}

/// What a process is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activity {
    /// It runs, or waits for something.
    Running,
    /// A signal has stopped it.
    Stopped,
    /// It is gone, or a zombie.
    Ended,
}

/// Places in `/proc/PID/stat`, counted from the first field after the name.
mod field {
    pub const STATE: usize = 0;
    pub const PARENT: usize = 1;
    pub const TERMINAL: usize = 4;
    pub const USER_TIME: usize = 11;
    pub const SYSTEM_TIME: usize = 12;
    pub const CHILDREN_USER_TIME: usize = 13;
    pub const CHILDREN_SYSTEM_TIME: usize = 14;
    pub const THREADS: usize = 17;
    pub const START_TIME: usize = 19;
    pub const RESIDENT_PAGES: usize = 21;
    pub const COUNT: usize = 22;
}

impl Process {
    /// Reads a process, unless it is gone or hidden.
    pub fn read(pid: u32) -> Option<Process> {
        Process::parse(&super::read_value(format!("/proc/{pid}/stat"))?)
    }

    /// Reads one thread of a process.
    pub fn read_thread(pid: u32, thread: u32) -> Option<Process> {
        Process::parse(&super::read_value(format!("/proc/{pid}/task/{thread}/stat"))?)
    }

    /// Every process that we may see.
    pub fn all() -> impl Iterator<Item = Process> {
        super::list_numbers("/proc").into_iter().filter_map(Process::read)
    }

    /// The calling process.
    pub fn current() -> Option<Process> {
        let me = Process::parse(&super::read_value("/proc/self/stat")?)?;
        let _ = OWN_ID.set(me.id);
        Some(me)
    }

    /// Every rank reads several of these as it starts, so only the fields in use are converted.
    fn parse(stat: &str) -> Option<Process> {
        let (pid, rest) = stat.split_once('(')?;
        // The name may hold spaces and brackets of its own.
        let (name, rest) = rest.rsplit_once(')')?;
        let (mut fields, mut words) = ([""; field::COUNT], rest.split_ascii_whitespace());
        for field in &mut fields {
            *field = words.next()?;
        }
        let number = |at: usize| fields[at].parse::<u64>().ok();
        let threads = fields[field::THREADS].parse().ok()?;
        Some(Process {
            id: ProcessId { pid: pid.trim_end().parse().ok()?, start: number(field::START_TIME)? },
            parent: fields[field::PARENT].parse().ok()?,
            name: name.to_owned(),
            has_terminal: fields[field::TERMINAL] != "0",
            threads,
            is_stopped: fields[field::STATE] == "T",
            is_blocked: fields[field::STATE] == "D",
            user_ticks: number(field::USER_TIME)? + number(field::CHILDREN_USER_TIME)?,
            kernel_ticks: number(field::SYSTEM_TIME)? + number(field::CHILDREN_SYSTEM_TIME)?,
            resident_pages: number(field::RESIDENT_PAGES)?,
            // A main thread that has exited shows as a zombie while other threads still run.
            ended: matches!(fields[field::STATE], "Z" | "X") && threads <= 1,
        })
    }

    /// The CPU time of it and of the children that it has waited for.
    pub fn cpu_seconds(&self) -> f64 {
        seconds(self.user_ticks + self.kernel_ticks)
    }

    /// The part of that which was spent in the kernel.
    pub fn kernel_seconds(&self) -> f64 {
        seconds(self.kernel_ticks)
    }

    /// Its resident memory.
    pub fn resident_bytes(&self) -> u64 {
        self.resident_pages * constant(libc::_SC_PAGESIZE)
    }

    /// Whether it is more than a zombie.
    pub fn is_running(&self) -> bool {
        !self.ended
    }

    /// This process and then its ancestors, as far as they can be seen.
    pub fn lineage(self) -> impl Iterator<Item = Process> {
        let (mut first, mut parent) = (Some(self), 0);
        let next = move || {
            first.take().or_else(|| Process::read(parent)).inspect(|found| parent = found.parent)
        };
        std::iter::from_fn(next).take(MAX_ANCESTORS)
    }

    /// Its command line, with spaces between the arguments.
    pub fn command_line(&self) -> String {
        let text = super::read_value(format!("/proc/{}/cmdline", self.id.pid)).unwrap_or_default();
        text.replace('\0', " ").trim_end().to_owned()
    }

    /// Its arguments, the program first.
    pub fn arguments(&self) -> Vec<OsString> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.id.pid)).unwrap_or_default();
        // A program that has given itself a shorter title leaves zeroes after it.
        let length = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let words = bytes[..length].split_inclusive(|&byte| byte == 0);
        words
            .map(|word| OsStr::from_bytes(word.strip_suffix(&[0]).unwrap_or(word)).into())
            .collect()
    }

    /// How long ago it started.
    pub fn age(&self) -> Option<Duration> {
        let uptime = Uptime::from_read(super::read_value("/proc/uptime")?.as_bytes()).ok()?.uptime;
        Duration::try_from_secs_f64((uptime - seconds(self.id.start)).max(0.0)).ok()
    }

    /// Whether gpurun started it for some work of its own. Ranks are started by gpurun's path
    /// instead of the bare name.
    pub fn is_sidecar(&self) -> bool {
        self.command_line().starts_with("gpurun --internal=")
    }

    /// Whether it is a sidecar or a signal witness, and so none of the user's programs.
    pub fn is_helper(&self) -> bool {
        self.is_sidecar() || self.command_line().starts_with(WITNESS)
    }

    /// Whether it ignores a signal.
    pub fn ignores(&self, signal: libc::c_int) -> bool {
        self.status().is_some_and(|status| u128::from(status.sigign) >> (signal - 1) & 1 == 1)
    }

    fn status(&self) -> Option<Status> {
        let text = super::read_value(format!("/proc/{}/status", self.id.pid))?;
        Status::from_buf_read(text.as_bytes()).ok()
    }

    /// The user that it runs as.
    pub fn uid(&self) -> Option<u32> {
        Some(fs::metadata(format!("/proc/{}", self.id.pid)).ok()?.uid())
    }

    /// Whether it runs as this user, or is a setuid program that this user has started.
    fn belongs_to(&self, uid: u32) -> bool {
        self.uid() == Some(uid) || self.status().is_some_and(|status| status.ruid == uid)
    }

    /// The name of the user that it runs as.
    pub fn user(&self) -> Option<String> {
        self.uid().map(super::user_name)
    }

    /// Whether it was started with `NAME=VALUE`; `None` if we may not look.
    pub fn was_given(&self, name: &str, value: &str) -> Option<bool> {
        Some(self.look_up(name).ok()?.as_deref() == Some(value))
    }

    /// All the variables that it was started with, if we may look.
    pub fn environment(&self) -> Option<Env> {
        Some(Env::from_block(&fs::read(format!("/proc/{}/environ", self.id.pid)).ok()?))
    }

    /// Names its mount namespace, if we may look.
    pub fn mount_namespace(&self) -> Option<u64> {
        Some(fs::metadata(format!("/proc/{}/ns/mnt", self.id.pid)).ok()?.ino())
    }

    /// A variable that it was started with.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.look_up(name).ok()?
    }

    /// The same, with an error if this user may not read its variables.
    pub fn look_up(&self, name: &str) -> std::io::Result<Option<String>> {
        let environment = fs::read(format!("/proc/{}/environ", self.id.pid))?;
        let mut entries = environment.split(|&byte| byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        Ok(value.map(|value| String::from_utf8_lossy(value).into_owned()))
    }
}

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / constant(libc::_SC_CLK_TCK) as f64
}

fn constant(name: libc::c_int) -> u64 {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(name) as u64 }
}

impl ProcessId {
    /// The calling process.
    pub fn current() -> ProcessId {
        let pid = std::process::id();
        match OWN_ID.get() {
            Some(&known) if known.pid == pid => known,
            _ => Process::current().map_or(ProcessId { pid, start: 0 }, |me| me.id),
        }
    }

    /// Whether it still runs. Under `hidepid` another user's process is known by its pid alone.
    pub fn is_alive(self) -> bool {
        match Process::read(self.pid) {
            Some(process) => process.id == self && !process.ended,
            None => self.is_hidden(),
        }
    }

    /// What it is doing, if it is this user's; anyone else's counts as ended. Under `hidepid`, all
    /// that is known of another user's process is that it is not ours, and that pid 1 is root's.
    pub fn activity_as(self, uid: u32) -> Activity {
        let Some(process) = Process::read(self.pid) else {
            let may_be_theirs = uid != super::uid() && (self.pid != 1 || uid == 0);
            return if may_be_theirs && self.is_hidden() {
                Activity::Running
            } else {
                Activity::Ended
            };
        };
        if process.id != self || process.ended || !process.belongs_to(uid) {
            Activity::Ended
        } else if process.is_stopped {
            Activity::Stopped
        } else {
            Activity::Running
        }
    }

    fn is_hidden(self) -> bool {
        to_pid(self.pid).is_some_and(|pid| test_kill_process(pid) == Err(Errno::PERM))
    }
}

impl std::fmt::Display for ProcessId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}@{}", self.pid, self.start)
    }
}

/// Names the calling process's PID namespace.
pub fn namespace() -> u64 {
    static OWN: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    // The link reads `pid:[NUMBER]`. Following it would make the kernel create a file first.
    let read = || {
        let link = fs::read_link("/proc/self/ns/pid").ok()?;
        link.to_str()?.strip_prefix("pid:[")?.strip_suffix(']')?.parse().ok()
    };
    *OWN.get_or_init(|| read().unwrap_or(0))
}

/// Whether pids here are the machine's own, which are those that the NVIDIA driver reports.
pub fn in_first_namespace() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
    namespace() == PROC_PID_INIT_INO
}

/// A pid that names one process, and so neither a group nor everyone.
pub fn to_pid(pid: u32) -> Option<Pid> {
    Pid::from_raw(i32::try_from(pid).ok()?)
}

/// The process group of a process, unless that has gone. It is 0 if the group's leader is outside
/// our PID namespace, which rustix's call cannot represent.
pub fn group_of(pid: u32) -> Option<u32> {
    // SAFETY: it takes no pointer.
    u32::try_from(unsafe { libc::getpgid(to_pid(pid)?.as_raw_pid()) }).ok()
}

/// The session of a process, unless that has gone. It can be 0, as the group can.
pub fn session_of(pid: u32) -> Option<u32> {
    // SAFETY: it takes no pointer.
    u32::try_from(unsafe { libc::getsid(to_pid(pid)?.as_raw_pid()) }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_pid_is_another_process() {
        let me = ProcessId::current();
        assert!(me.is_alive());
        assert!(!ProcessId { start: me.start + 1, ..me }.is_alive());
    }

    #[test]
    fn ignored_signals_are_told_from_others() {
        let me = Process::current().unwrap();
        assert!(me.ignores(libc::SIGPIPE), "Rust's runtime ignores it");
        assert!(!me.ignores(libc::SIGKILL));
    }

    #[test]
    fn names_may_hold_brackets() {
        let stat = "7 (a) (b c) S 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0 0";
        let process = Process::parse(stat).unwrap();
        assert_eq!((process.name.as_str(), process.parent), ("a) (b c", 3));
        assert_eq!(process.id, ProcessId { pid: 7, start: 4242 });
    }
}
