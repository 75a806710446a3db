//! What one sampler writes. Users keep these files, so a field keeps its name and its meaning, and
//! a new one needs a default.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Series;
use crate::node::{GpuIndex, GpuKey, Uuid, Vendor};
use crate::sys::CpuSet;
use crate::units::Mib;

/// The version of this format.
pub const FORMAT: u32 = 1;

/// The ranks of one node that see the same GPUs, and those GPUs, through one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    pub format: u32,
    pub job: JobRecord,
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
    pub name: Option<String>,
    pub total_mib: Option<Mib>,
    /// The most that was in use at one moment.
    pub peak_mib: Option<Mib>,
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
    /// It is no part of the job.
    Other { user: Option<String>, program: Option<String> },
    /// The driver gave a pid from outside our container.
    Unknown,
}

impl Owner {
    pub fn rank(&self) -> Option<usize> {
        if let Owner::Rank { rank } = self { Some(*rank) } else { None }
    }
}

/// A rank with all its children. Shares are of one core, or of the time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankRecord {
    pub rank: usize,
    /// The GPUs that it was given.
    pub gpus: Vec<GpuIndex>,
    pub planned_cpus: CpuSet,
    /// The mask of its busiest thread, when that was last seen.
    pub cpus: CpuSet,
    /// For how long it was seen.
    pub seconds: f64,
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
    pub whereabouts: Whereabouts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ThreadRecord {
    pub id: u32,
    pub name: String,
    pub cpu_s: f64,
    pub queued_s: f64,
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
