//! The status as data, which is also its JSON.

use serde::Serialize;

use crate::cli::show::document::FORMAT;
use crate::node::{ComputeMode, CpuSet, GpuIndex, Uuid, Vendor};
use crate::units::Mib;

/// Who is using the GPUs of a node.
#[derive(Serialize)]
pub struct StatusDocument {
    format: u32,
    /// The node's host name.
    pub node: Option<String>,
    /// Its GPUs, by index.
    pub gpus: Vec<GpuStatus>,
    /// What could not be read.
    pub warnings: Vec<String>,
    /// What runs on the GPUs, by its first GPU and then by age.
    pub jobs: Vec<JobStatus>,
    /// The jobs that wait, first in line first.
    pub waiters: Vec<WaiterStatus>,
}

#[derive(Serialize)]
pub struct GpuStatus {
    /// Its number, as in `gpurun topo`.
    pub index: GpuIndex,
    /// Its maker.
    pub vendor: Vendor,
    /// Its UUID.
    pub uuid: Option<Uuid>,
    /// Its model.
    pub name: Option<String>,
    /// Its free memory.
    pub free_mib: Option<Mib>,
    /// All its memory.
    pub total_mib: Option<Mib>,
    /// The percentage of time in which a kernel ran, just now.
    pub utilization_percent: Option<u32>,
    /// Its compute mode.
    pub mode: ComputeMode,
    /// The processes that compute on it, if the driver lists them.
    pub processes: Option<Vec<ProcessStatus>>,
    /// The ranks that gpurun has placed on it.
    pub claims: Vec<ClaimStatus>,
    /// Its free memory, less what jobs have claimed and not taken yet.
    pub unclaimed_mib: Option<Mib>,
}

#[derive(Serialize)]
pub struct ProcessStatus {
    /// Its process id.
    pub pid: u32,
    /// Its user's name, if `/proc` shows it.
    pub user: Option<String>,
    /// Its program's name, if `/proc` shows it.
    pub program: Option<String>,
    /// The GPU memory that it has.
    pub used_mib: Option<Mib>,
}

#[derive(Serialize)]
pub struct ClaimStatus {
    /// The rank's process id.
    pub pid: u32,
    /// Its user's id.
    pub uid: u32,
    /// Its user's name.
    pub user: String,
    /// Its program's name, if `/proc` shows it.
    pub program: Option<String>,
    /// Its `--gpu-mem`.
    pub need_mib: Option<Mib>,
    /// The GPU memory that it has; `null` until the driver shows it on the GPU.
    pub used_mib: Option<Mib>,
    /// Its CPUs, if it is bound.
    pub cpus: Option<CpuSet>,
}

/// One launch of gpurun, or one process that is on a GPU without a claim.
#[derive(Serialize)]
pub struct JobStatus {
    /// The process id of its first rank.
    pub pid: u32,
    /// Its user's name, if `/proc` shows it.
    pub user: Option<String>,
    /// Its command line, quoted for a shell, if `/proc` shows it.
    pub command: Option<String>,
    /// How long it has run.
    pub age_seconds: Option<u64>,
    /// Its GPUs, of which there is at least one.
    pub gpus: Vec<GpuIndex>,
    /// Its number of ranks on the node.
    pub ranks: usize,
    /// The memory that it has on all its GPUs; `null` until the driver shows it.
    pub used_mib: Option<Mib>,
    /// Whether gpurun has placed it.
    pub has_claim: bool,
    /// Its `--gpu-mem`, added up over its ranks and GPUs.
    pub claimed_mib: Option<Mib>,
    /// The most jobs that it allows on each of its GPUs.
    pub jobs_per_gpu: Option<usize>,
    /// The CPUs that it is bound to.
    pub cpus: Option<CpuSet>,
    /// The pid of the job that it runs inside, as in a reservation.
    pub inside_pid: Option<u32>,
}

#[derive(Serialize)]
pub struct WaiterStatus {
    /// Its place in line, from 1.
    pub place: usize,
    /// Its process id.
    pub pid: u32,
    /// Its user's name.
    pub user: String,
    /// Its command line, quoted for a shell, if `/proc` shows it.
    pub command: Option<String>,
    /// How long it has waited.
    pub waited_seconds: u64,
    /// How many GPUs it wants.
    pub gpu_count: usize,
    /// Its `--gpu-mem`.
    pub need_mib: Option<Mib>,
    /// The most jobs that it allows on each of its GPUs.
    pub jobs_per_gpu: Option<usize>,
    /// Its `--max-busy`.
    pub max_busy_percent: Option<u32>,
    /// The GPUs that are kept for it and have room.
    pub collected_gpus: Vec<GpuIndex>,
    /// The GPUs that are kept for it and have no room yet.
    pub awaited_gpus: Vec<GpuIndex>,
    /// The same in words, with whom it waits for.
    pub progress: String,
    /// The pid of the job that it waits inside.
    pub inside_pid: Option<u32>,
}

impl StatusDocument {
    pub fn new(
        node: Option<String>,
        gpus: Vec<GpuStatus>,
        jobs: Vec<JobStatus>,
        waiters: Vec<WaiterStatus>,
        warnings: Vec<String>,
    ) -> StatusDocument {
        StatusDocument { format: FORMAT, node, gpus, warnings, jobs, waiters }
    }
}
