//! What a job asks of the GPUs, in enough detail for other jobs to tell whether it could start.

use serde::{Deserialize, Serialize};

use super::claim::ClaimedJob;
use crate::node::GpuKey;
use crate::sys::process::{Process, ProcessId};
use crate::units::Mib;

/// A job that has yet to start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demand {
    /// The process that speaks for it.
    pub process: ProcessId,
    /// The claims that it is inside, by their processes. It does not compete with those.
    pub within: Vec<ProcessId>,
    /// What it asks of its neighbours.
    pub limits: Limits,
    /// One for each set of GPUs that its ranks may use.
    pub wants: Vec<Want>,
    /// The GPUs that it has collected so far. It leaves one only for a better.
    pub collected: Vec<GpuKey>,
}

impl Demand {
    /// Whether it has to queue behind an `earlier` job. Inside a claim, only the jobs there count.
    pub fn queues_behind(&self, earlier: &Demand) -> bool {
        self.within.iter().all(|claim| earlier.within.contains(claim))
    }
}

/// What a job asks of its neighbours.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// The most jobs on each of its GPUs, itself included.
    pub jobs_per_gpu: Option<usize>,
    /// Whether processes that gpurun did not start keep it off a GPU too.
    pub exclusive: bool,
    /// `--max-busy`.
    pub max_busy: Option<u32>,
}

/// What some ranks want of the GPUs that they may use.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Want {
    /// Those GPUs.
    pub gpus: Vec<GpuKey>,
    /// How many of them the ranks would have on the idle node. So many must be open to them.
    pub spread: usize,
    /// How many of them must have room for a rank.
    pub at_least: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// The same, counting a rank once for each of its GPUs.
    pub uses: usize,
    /// The largest `--gpu-mem` among them.
    pub need_mib: Option<Mib>,
}

/// The claims that the calling process is inside: those of its ancestors, and that of a process which
/// it has been detached from, as under tmux. `has_placement_of` tells that one.
pub fn enclosing_claims(
    jobs: &[ClaimedJob],
    has_placement_of: impl Fn(ProcessId) -> bool,
) -> Vec<ProcessId> {
    let starts = jobs.iter().flat_map(|job| &job.claims).map(|claim| claim.process.start);
    let Some(eldest) = starts.min() else { return Vec::new() };
    let ancestors = Process::current().into_iter().flat_map(Process::lineage).map(|found| found.id);
    let lineage: Vec<ProcessId> = ancestors.take_while(|id| id.start >= eldest).collect();
    let mut enclosing = Vec::new();
    for job in jobs {
        for claim in job.claims.iter().filter(|claim| claim.can_be_seen()) {
            if lineage.contains(&claim.process) {
                enclosing.push(claim.process);
            } else if has_placement_of(claim.process) {
                enclosing.push(claim.process);
                enclosing.extend(&job.terms.within);
            }
        }
    }
    enclosing.sort_unstable_by_key(|process| process.pid);
    enclosing.dedup();
    enclosing
}
