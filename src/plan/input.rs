//! What the planner is told, besides the node.

use serde::{Deserialize, Serialize};

use crate::node::{CpuSet, GpuIndex, Node};
use crate::units::Mib;

/// The most ranks that one node may have.
pub const MAX_RANKS: usize = 65_536;

/// The most different combinations of visible GPUs, cores, GPU count and GPU memory among them.
pub const MAX_KINDS: usize = 1024;

/// The most cores that they may have together, counting a shared core once for each of its ranks.
pub const MAX_CORE_USES: usize = 1 << 21;

/// What one rank arrived with.
#[derive(Clone, Debug, PartialEq)]
pub struct RankResources {
    /// Its CPU mask.
    pub cpus: CpuSet,
    /// The GPUs that it could use already.
    pub gpus: Vec<GpuIndex>,
    /// Those of them that `--map-gpu` gives it.
    pub mapped_gpus: Option<Vec<GpuIndex>>,
    /// What it asks for.
    pub needs: RankNeeds,
}

impl RankResources {
    /// A rank that may use the whole node.
    pub fn anywhere(node: &Node) -> RankResources {
        let gpus = node.gpu_indices().collect();
        RankResources { cpus: node.cpus(), gpus, mapped_gpus: None, needs: RankNeeds::default() }
    }

    /// The GPUs that the planner may choose from.
    pub fn choices(&self) -> &Vec<GpuIndex> {
        self.mapped_gpus.as_ref().unwrap_or(&self.gpus)
    }
}

/// What one rank asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RankNeeds {
    /// `-c`: physical cores.
    pub cores: Option<usize>,
    /// Its number of threads, if the user gave one.
    pub threads: Option<usize>,
    /// `--gpus-per-rank`.
    pub gpus: GpusPerRank,
    /// `--gpu-mem`: what it needs on each of its GPUs.
    pub gpu_mem: Option<Mib>,
    /// Whether it has `--membind interleave`, which is for ranks that span NUMA nodes.
    pub interleaves: bool,
    /// Whether the user named its GPUs, so that it may have a weak one.
    pub has_named_gpus: bool,
    /// Any number that is the same for the ranks of one component of a coupled job.
    pub component: u64,
}

impl RankNeeds {
    /// Whether it wants a GPU at all.
    pub fn wants_gpu(&self) -> bool {
        self.gpus != GpusPerRank::Exactly(0)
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
    /// Give each rank exactly its mask, which is its entry in `--map-cpu`.
    Mapped,
    /// Leave them alone.
    None,
}

impl Bind {
    /// Whether the planner chooses the ranks' cores.
    pub fn chooses_cores(self) -> bool {
        matches!(self, Bind::Deal | Bind::Narrow)
    }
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
    /// The least busy GPU that has room, even if it is far from the cores
    Idle,
}

/// How many GPUs each rank gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum GpusPerRank {
    /// This many, which may be none, or the job is refused.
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
    /// Whether to take the fullest GPU that has room, and so leave the others to jobs that wait.
    pub packs: bool,
    /// GPUs to take, in this order, in place of the freest. They are those of a sweep's earlier runs.
    pub favoured: Vec<GpuIndex>,
    /// `--reserve-cpus`: no rank gets the core of any of these.
    pub reserved: CpuSet,
    /// `--smt off`.
    pub one_thread_per_core: bool,
    /// `--gpu-ids`.
    pub only: Option<Vec<GpuIndex>>,
    /// `--cpu-fallback`.
    pub cpu_fallback: bool,
    /// Whether the ranks will be MPS clients, so that an exclusive GPU takes several.
    pub mps: bool,
    /// Whether that MPS daemon is the site's, whose server may hold an exclusive GPU already.
    pub shares_server: bool,
    /// The GPUs that no rank sees because a running MPS daemon leaves them out.
    pub unserved: Vec<GpuIndex>,
    /// `SLURM_CPUS_PER_TASK`, in hardware threads.
    pub cpus_per_task: Option<usize>,
    /// The NICs that the user's variables rule out, by their places in the node's list.
    pub excluded_nics: Vec<usize>,
    /// Whether a launcher started the ranks, and so may have bound them.
    pub has_launcher: bool,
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
    /// The CPUs of each rank that is bound.
    pub cpus: Vec<CpuSet>,
}

/// The claims on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claimed {
    /// Whether the job may go there.
    pub access: Access,
    /// Ranks whose claims can refuse the job: this user's, or everyone's if the job honours them.
    pub own_ranks: usize,
    /// The other ranks, whose claims are advice.
    pub other_ranks: usize,
    /// Ranks of anyone whose use the driver does not show yet.
    pub pending: usize,
    /// Memory that the first kind asked for and have not taken yet.
    pub own_reserved: Mib,
    /// The same for the others.
    pub other_reserved: Mib,
}

/// Whether a job may go to a GPU, however much memory is free there.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Access {
    /// It may.
    #[default]
    Open,
    /// Only if the other GPUs cannot hold it.
    LastResort,
    /// It may not.
    Closed,
}
