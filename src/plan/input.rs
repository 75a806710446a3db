//! What the planner is told, besides the node.

use serde::{Deserialize, Serialize};

use crate::node::{CpuSet, GpuIndex, Node};
use crate::units::Mib;

/// The most ranks that one node may have.
pub const MAX_RANKS: usize = 65_536;

/// What one rank arrived with.
#[derive(Clone, Debug, PartialEq)]
pub struct RankResources {
    /// Its CPU mask.
    pub cpus: CpuSet,
    /// The GPUs that it could use already.
    pub gpus: Vec<GpuIndex>,
}

impl RankResources {
    /// A rank that may use the whole node.
    pub fn anywhere(node: &Node) -> RankResources {
        RankResources { cpus: node.cpus(), gpus: node.gpu_indices().collect() }
    }
}

/// What may be done to the ranks' CPU masks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bind {
    /// Ignore which rank has which mask, and divide the CPUs of all masks among the ranks.
    #[default]
    Deal,
    /// Keep each rank inside its own mask.
    Narrow,
    /// Leave them alone.
    None,
}

/// Which rule gives way when they conflict.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::EnumMessage,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Prefer {
    /// First the same number of ranks on each GPU, then a GPU near the cores, then free memory
    #[default]
    Balance,
    /// A GPU near the cores, even if some GPUs then get more ranks
    Locality,
    /// The GPU with the most free memory, even if it is far from the cores
    Memory,
}

/// How many GPUs each rank gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpusPerRank {
    /// This many, or the job is refused.
    Exactly(usize),
    /// This many, or all that the rank may use.
    UpTo(usize),
    /// The usable GPUs divided among the ranks that see them; at least one.
    Auto,
}

impl Default for GpusPerRank {
    fn default() -> GpusPerRank {
        GpusPerRank::Exactly(1)
    }
}

/// The job's wishes.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// `--bind`.
    pub bind: Bind,
    /// `--prefer`.
    pub prefer: Prefer,
    /// `-c`: physical cores per rank.
    pub cores: Option<usize>,
    /// `--gpus-per-rank`.
    pub gpus_per_rank: GpusPerRank,
    /// `--gpu-ids`.
    pub only: Option<Vec<GpuIndex>>,
    /// `--gpu-mem`: what a rank needs on each of its GPUs.
    pub gpu_mem: Option<Mib>,
    /// `--cpu-fallback`.
    pub cpu_fallback: bool,
    /// Whether the ranks will be MPS clients, so that an exclusive GPU takes several.
    pub mps: bool,
    /// Whether that MPS daemon is the site's, whose server may hold an exclusive GPU already.
    pub shares_server: bool,
    /// The user's `OMP_NUM_THREADS`.
    pub threads: Option<usize>,
    /// `SLURM_CPUS_PER_TASK`, in hardware threads.
    pub cpus_per_task: Option<usize>,
    /// The NICs that the user's variables rule out, by their places in the node's list.
    pub excluded_nics: Vec<usize>,
    /// Whether a scheduler gave the job its GPUs, so that an idle one is wasted.
    pub allocated: bool,
    /// How many of the job's ranks run on other nodes.
    pub ranks_elsewhere: usize,
}

/// What other jobs on the node have claimed.
#[derive(Clone, Debug, Default)]
pub struct Neighbours {
    /// By GPU index; a missing entry means no claim.
    pub gpus: Vec<Claimed>,
    /// The CPUs of each rank that asked for a number of cores.
    pub cpus: Vec<CpuSet>,
}

/// The claims on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claimed {
    /// Ranks of this user.
    pub own_ranks: usize,
    /// Ranks of other users, whose claims are advice and never refuse a job.
    pub other_ranks: usize,
    /// Ranks of anyone whose use the driver does not show yet.
    pub pending: usize,
    /// Memory that this user's ranks asked for and have not taken yet.
    pub own_reserved: Mib,
    /// The same for other users.
    pub other_reserved: Mib,
}
