//! What a claim says, and how long it lasts.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::node::{Gpu, GpuKey};
use crate::sys::CpuSet;
use crate::sys::process::{self, Activity, ProcessId};
use crate::units::Mib;

pub const FORMAT: u32 = 1;

/// A process in another PID namespace cannot be looked up. Its claim counts for this long, by
/// when the driver shows its use.
const UNSEEN_LIFETIME: Duration = Duration::from_secs(60);

/// The claims of one job on one node.
#[derive(Serialize, Deserialize)]
pub struct ClaimFile {
    pub format: u32,
    pub claims: Vec<Claim>,
    #[serde(default)]
    pub terms: Terms,
}

/// What holds for all the claims of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// The most jobs that each of its GPUs may have, itself included.
    pub jobs_per_gpu: Option<usize>,
    /// The claims that it runs inside, by their processes.
    pub within: Vec<ProcessId>,
    /// The pid of its launcher, by which a late rank knows its own job.
    pub launcher: Option<u32>,
}

/// One rank's hold on its GPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// The claim ends with this process.
    pub process: ProcessId,
    /// The PID namespace in which that pid counts.
    pub namespace: u64,
    /// Its GPUs.
    pub gpus: Vec<GpuKey>,
    /// Its `--gpu-mem`.
    pub need_mib: Option<Mib>,
    /// Its CPUs, if it is bound.
    pub cpus: Option<CpuSet>,
}

/// A job whose claims are in force.
#[derive(Clone, Debug)]
pub struct ClaimedJob {
    /// The user who owns its file.
    pub uid: u32,
    /// When it was admitted.
    pub since: SystemTime,
    /// What holds for all its claims.
    pub terms: Terms,
    /// Those of its ranks that still run.
    pub claims: Vec<Claim>,
}

impl ClaimFile {
    /// What is still in force of a file that this user wrote at this time.
    pub(super) fn in_force(mut self, uid: u32, since: SystemTime) -> ClaimedJob {
        self.claims.retain(|claim| {
            if claim.can_be_seen() {
                claim.process.activity_as(uid) != Activity::Ended
            } else {
                distance_from_now(since) < UNSEEN_LIFETIME
            }
        });
        ClaimedJob { uid, since, terms: self.terms, claims: self.claims }
    }
}

impl ClaimedJob {
    /// The CPUs of its ranks that are bound, if any is.
    pub fn cpus(&self) -> Option<CpuSet> {
        let cpus = CpuSet::union(self.claims.iter().filter_map(|claim| claim.cpus.as_ref()));
        if cpus.is_empty() { None } else { Some(cpus) }
    }
}

impl Claim {
    /// Whether it names this GPU.
    pub fn is_on(&self, gpu: &Gpu) -> bool {
        gpu.key().is_some_and(|key| self.gpus.contains(&key))
    }

    /// Whether its pid means the same to this process.
    pub fn can_be_seen(&self) -> bool {
        self.namespace == process::namespace()
    }
}

/// The age of a file. A time in the future counts as old too, or the file would last for ever.
pub(super) fn distance_from_now(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_else(|ahead| ahead.duration())
}
