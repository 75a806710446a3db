//! What a claim says, and how long it lasts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::node::{Gpu, Uuid};
use crate::sys::CpuSet;
use crate::sys::process::{self, ProcessId};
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
}

/// One rank's hold on its GPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// The claim ends with this process.
    pub process: ProcessId,
    /// The PID namespace in which that pid counts.
    pub namespace: u64,
    /// Its GPUs.
    pub gpus: Vec<Uuid>,
    /// Its `--gpu-mem`.
    pub need_mib: Option<Mib>,
    /// Its CPUs, if it asked for a number of cores.
    pub cpus: Option<CpuSet>,
}

/// A claim that is in force.
#[derive(Clone, Debug)]
pub struct Held {
    /// What it says.
    pub claim: Claim,
    /// The user who owns its file.
    pub uid: u32,
    /// Whether it is this user's and its process can be seen, so that it may refuse a job.
    pub trusted: bool,
}

impl Claim {
    /// Whether it names this GPU.
    pub fn is_on(&self, gpu: &Gpu) -> bool {
        gpu.uuid.as_ref().is_some_and(|uuid| self.gpus.contains(uuid))
    }

    /// The claim, if it is still in force at this age.
    pub(super) fn held(self, uid: u32, age: Duration) -> Option<Held> {
        let can_be_seen = self.namespace == process::namespace();
        let alive = if can_be_seen { self.process.is_alive() } else { age < UNSEEN_LIFETIME };
        alive.then_some(Held { claim: self, uid, trusted: can_be_seen && uid == crate::sys::uid() })
    }
}
