//! What one sampler writes. Users keep these files, so a field keeps its name and its meaning, and
//! a new one needs a default.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Series;
use crate::node::{GpuIndex, GpuKey, Uuid, Vendor};
use crate::sys::process::{self, ProcessId};
use crate::sys::{CpuSet, read_value};
use crate::units::Mib;

/// The version of this format.
pub const FORMAT: u32 = 1;

/// The ranks of one node that see the same GPUs, and those GPUs, through one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    pub format: u32,
    pub job: JobRecord,
    /// The launcher's name for the run, which is the same on all its nodes. It comes before
    /// `seconds`, where a reader stops that only sorts recordings into runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<String>,
    /// Whether the job is one task of a job array.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_array: bool,
    pub host: String,
    /// When it began, in seconds since 1970.
    pub started: f64,
    /// How long it is.
    pub seconds: f64,
    /// Whether it reaches to the end of its last rank.
    pub finished: bool,
    /// The node, as the text of a node file.
    pub node: String,
    /// Whose GPUs they are.
    #[serde(default, skip_serializing_if = "Vendor::is_nvidia")]
    pub vendor: Vendor,
    /// Whether the ranks were MPS clients.
    pub mps: bool,
    /// Why the driver could not be asked, or stopped answering.
    pub driver_fault: Option<String>,
    pub gpus: Vec<GpuRecord>,
    pub ranks: Vec<RankRecord>,
    /// What the sampler itself took.
    pub sampler_cpu_s: f64,
    pub sampler_mib: f64,
    /// How to find out whether it is still being made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampler: Option<SamplerRecord>,
    /// Why the file holds only the first part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsaved: Option<SaveFailure>,
    /// Set if it covers only a stretch of a job that was already running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watch: Option<WatchRecord>,
    /// Whether a reader has found its sampler still at work.
    #[serde(skip)]
    pub is_running: bool,
}

impl Recording {
    /// Whether its sampler has written all that it ever will.
    pub fn has_ended(&self) -> bool {
        self.finished || self.unsaved.as_ref().is_some_and(|failure| failure.finished)
    }
}

/// What `gpurun report --pid` and `--job` add to a recording.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WatchRecord {
    /// Whether the job still ran when the watch ended.
    pub goes_on: bool,
    /// Whether all of a scheduler's job or step was searched for ranks, and not some processes.
    pub is_of_job: bool,
    /// In the first recording, a line for each node that could not be watched.
    pub failures: Vec<String>,
}

/// The process that makes a recording.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SamplerRecord {
    pub process: ProcessId,
    /// Where that pid has its meaning.
    pub machine: String,
    /// It touches its file at intervals of this many seconds.
    pub beat_s: f64,
}

impl SamplerRecord {
    /// Names this boot of this node, and the PID namespace.
    pub fn this_machine() -> String {
        let boot = read_value("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        format!("{boot}/{}", process::namespace())
    }
}

/// The latest attempt to save a recording, which failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveFailure {
    /// What the system said.
    pub cause: String,
    /// How long the run had lasted by then.
    pub seconds: f64,
    /// Whether the run had ended.
    pub finished: bool,
}

/// How a program ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProgramExit {
    /// It exited with this status.
    Status(u8),
    /// This signal killed it.
    Signal(u8),
}

impl ProgramExit {
    /// As a shell reports it: 128 plus the signal for a program that was killed.
    pub fn shell_status(self) -> u8 {
        match self {
            ProgramExit::Status(status) => status,
            ProgramExit::Signal(number) => number.saturating_add(128),
        }
    }

    /// Whether the program was asked to end, as by Ctrl-C or a time limit.
    pub fn is_interruption(self) -> bool {
        let signal = i32::from(self.shell_status()) - 128;
        [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].contains(&signal)
    }
}

impl From<ExitStatus> for ProgramExit {
    fn from(status: ExitStatus) -> ProgramExit {
        match status.signal() {
            Some(number) => ProgramExit::Signal(number as u8),
            None => ProgramExit::Status(status.code().unwrap_or(1) as u8),
        }
    }
}

impl fmt::Display for ProgramExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ProgramExit::Status(status) => write!(f, "exit status {status}"),
            ProgramExit::Signal(number) => write!(f, "killed by signal {number}"),
        }
    }
}

/// What all recordings of a run have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobRecord {
    /// The scheduler's name for the job or step.
    pub id: Option<String>,
    pub command: Vec<String>,
    /// The ranks on all nodes.
    pub ranks: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuRecord {
    pub index: GpuIndex,
    /// Empty for a GPU that has none.
    pub uuid: Uuid,
    /// Its key, where that is not its UUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<GpuKey>,
    /// Whether its load is that of a whole card, of which it is one partition.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_load: bool,
    /// Whether a watched job has it, though none of its ranks does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_spare: bool,
    pub name: Option<String>,
    pub total_mib: Option<Mib>,
    /// The most that was in use at one moment, by anyone.
    pub peak_mib: Option<Mib>,
    /// The most that the ranks and their children had together at one moment.
    pub job_peak_mib: Option<Mib>,
    pub power_limit_w: Option<f64>,
    pub max_clock_mhz: Option<f64>,
    /// What its PCIe link can carry in each direction, in MB/s.
    pub link_mbs: Option<f64>,
    /// The percentage of time in which a kernel was running.
    pub busy: Series,
    pub memory_mib: Series,
    pub power_w: Series,
    pub clock_mhz: Series,
    pub to_gpu_mbs: Series,
    pub from_gpu_mbs: Series,
    /// The share of time in which its clock was held down, and by what.
    pub throttled: Series,
    pub throttled_by: BTreeSet<String>,
    /// Its mean clock at those times, which is worked out when the recording is summarised.
    #[serde(skip)]
    pub held_clock_mhz: Option<f64>,
    /// For how long the driver listed its processes.
    pub listed_s: f64,
    pub users: Vec<GpuUser>,
}

/// Processes of one kind that held a context on a GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuUser {
    #[serde(flatten)]
    pub owner: Owner,
    /// The latest of them.
    pub pid: u32,
    pub graphics: bool,
    /// For how long there was one.
    pub seconds: f64,
    /// The most memory that they had together at one moment.
    pub peak_mib: Option<Mib>,
}

/// Whose a process is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "owner", rename_all = "kebab-case")]
pub enum Owner {
    /// It is a rank, or descends from one.
    Rank { rank: usize },
    /// It acts for MPS clients.
    MpsServer,
    /// It is no part of the job. The box keeps the ranks' entries small, which are far more.
    Other(Box<OtherOwner>),
    /// The driver gave a pid from outside our container.
    Unknown,
}

/// What can be seen of a process outside the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OtherOwner {
    pub user: Option<String>,
    pub program: Option<String>,
}

impl Owner {
    pub fn rank(&self) -> Option<usize> {
        if let Owner::Rank { rank } = self { Some(*rank) } else { None }
    }
}

/// The GPUs of one rank. Up to two take no memory of their own, which counts in a very large run.
pub type RankGpus = SmallVec<[GpuIndex; 2]>;

/// A rank with all its children. Shares are of one core, or of the time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRecord {
    pub rank: usize,
    /// Its process, in a watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The GPUs that it was given.
    pub gpus: RankGpus,
    /// What `--gpu-mem` asked for on each of them.
    pub gpu_mem_mib: Option<Mib>,
    /// How its program ended. Before Linux 6.15 only a parent can learn that, so there it is known
    /// only of the rank that started the sampler; the others have become their programs.
    pub exit: Option<ProgramExit>,
    pub planned_cpus: CpuSet,
    /// The mask of its busiest thread, when that was last seen.
    pub cpus: CpuSet,
    /// For how long it was seen.
    pub seconds: f64,
    /// For how much of that a signal had stopped it.
    pub stopped_s: f64,
    /// The cores' worth of CPU that it used.
    pub cores: Series,
    /// The part of that which was in the kernel.
    pub kernel: Series,
    /// The part which was its busiest thread's.
    pub busiest: Series,
    /// The threads that were ready to run and had no core.
    pub queued: Series,
    /// The share of time in which a thread waited for a disk or a file server.
    pub blocked: Series,
    /// What it read and wrote, in MB/s.
    pub io_mbs: Series,
    pub memory_mib: Series,
    /// Its busiest threads, in order.
    pub threads: Vec<ThreadRecord>,
    /// The id and the name of the first, which is all that a summary keeps of them.
    #[serde(skip)]
    pub busiest_thread: Option<(u32, Arc<str>)>,
    pub whereabouts: Whereabouts,
    /// Set if it runs PyTorch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loader: Option<Box<LoaderRecord>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadRecord {
    pub id: u32,
    pub name: String,
    pub cpu_s: f64,
    pub queued_s: f64,
}

/// The workers of a rank's PyTorch DataLoaders. The timelines of the workers cover the time in which
/// there were any, and those of the trainer all the time since the first was seen.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoaderRecord {
    /// How many workers were seen in all, and how many at one time.
    pub started: u32,
    pub most_workers: u32,
    /// How many of the rank's processes had workers. Under torchrun, one rank may hold several.
    pub trainers: u32,
    /// Whether Python had started copies of itself, which may be an older PyTorch's workers.
    pub has_unnamed_copies: bool,
    /// The workers of the loaders that were in use.
    pub workers: Series,
    /// The cores' worth of CPU that they used.
    pub cores: Series,
    /// Their threads that were ready to run and had no core.
    pub queued: Series,
    /// How many of them waited for a disk or a file server.
    pub blocked: Series,
    /// The share of time in which the trainer waited for data.
    pub starved: Series,
    /// The part of that in which there was no worker.
    pub starting: Series,
}

/// How often a rank's busiest thread was found in which code.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Whereabouts {
    /// An MPI library, or a network library below one.
    pub mpi: u64,
    /// The GPU vendor's driver or runtime.
    pub cuda: u64,
    /// The C library, which all the others call.
    pub libc: u64,
    /// Anything else.
    pub own: u64,
}
