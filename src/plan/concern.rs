//! What a plan could not achieve, and what to do about it.

use std::fmt;

use super::obstacle::Obstacle;
use crate::node::GpuIndex;
use crate::sys::IdSet;
use crate::units::{Mib, counted, listed};

/// What keeps ranks from better cores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hindrance {
    /// The job has no better ones.
    Scarcity,
    /// The launcher's binding.
    Binding,
    /// `--map-cpu` or `--map-gpu`.
    Map,
    /// Other jobs have claimed them.
    OtherJobs,
    /// `--reserve-cpus`.
    Reservation,
}

/// A GPU as a warning describes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GpuState {
    /// Which one.
    pub gpu: GpuIndex,
    /// Its free memory.
    pub free: Option<Mib>,
    /// Its utilisation in percent.
    pub busy: Option<u32>,
    /// Whether another job has claimed it.
    pub is_claimed: bool,
}

impl fmt::Display for GpuState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let free = self.free.map(|free| format!("{free} free"));
        let busy = self.busy.map(|busy| format!("{busy}% busy"));
        let claimed = self.is_claimed.then(|| "claimed by another job".to_owned());
        let facts: Vec<String> = [free, busy, claimed].into_iter().flatten().collect();
        write!(f, "GPU {}", self.gpu)?;
        if facts.is_empty() { Ok(()) } else { write!(f, " ({})", facts.join(", ")) }
    }
}

/// Something that the user would want to change. Its text names the fix.
#[derive(Clone, Debug, PartialEq)]
pub enum Concern {
    /// These local ranks have no GPU, and `--cpu-fallback` lets them run.
    OnCpu(IdSet),
    /// Ranks are not on their GPU's CPUs.
    Far {
        /// How many.
        ranks: usize,
        /// How many ranks the node has.
        out_of: usize,
        /// Whether each of them has some cores that are near.
        partly: bool,
        /// What keeps them from nearer cores.
        hindrance: Hindrance,
    },
    /// Ranks have cores in several NUMA nodes.
    SpansNodes {
        /// How many ranks.
        ranks: usize,
        /// The most NUMA nodes that one of them has.
        nodes: usize,
    },
    /// Many of the job's cores have no rank.
    IdleCores {
        /// How many.
        idle: usize,
        /// How many the job has.
        cores: usize,
        /// A `-c` that would use more of them, if there is one.
        wider: Option<usize>,
    },
    /// Ranks share cores with another job's.
    BesideOthers {
        /// How many ranks.
        ranks: usize,
    },
    /// Other jobs leave the ranks far fewer cores than they would have alone.
    Squeezed {
        /// What a rank has.
        cores: usize,
        /// What it would have.
        alone: usize,
    },
    /// A rank's GPU is much fuller or busier than one that the job leaves unused.
    BetterSpare {
        /// The rank's GPU.
        chosen: GpuState,
        /// The other.
        spare: GpuState,
        /// Whether the other has more memory to give.
        is_freer: bool,
        /// Whether the launcher's binding is in the way.
        pinned: bool,
    },
    /// Ranks share cores.
    SharedCores {
        /// How many ranks.
        ranks: usize,
        /// How many cores the job has on the node.
        cores: usize,
        /// What keeps them from cores of their own.
        hindrance: Hindrance,
    },
    /// A rank has fewer cores than `-c`.
    Narrow {
        /// What `-c` asked for.
        wanted: usize,
        /// What the rank has.
        cores: usize,
        /// Whether the launcher's binding is in the way.
        pinned: bool,
    },
    /// A rank has more threads than CPUs.
    Threads {
        /// The user's `OMP_NUM_THREADS`.
        threads: usize,
        /// What the rank has.
        cpus: usize,
        /// Whether the launcher's binding is in the way.
        pinned: bool,
    },
    /// A GPU that the job could have used is out of reach.
    Lost {
        /// Which one.
        gpu: GpuIndex,
        /// Why.
        obstacle: Obstacle,
    },
    /// A GPU was passed over because it has little memory free.
    NearlyFull {
        /// Which one.
        gpu: GpuIndex,
        /// What it has free.
        free: Mib,
    },
    /// A GPU has ranks although it has little memory free.
    Tight {
        /// Which one.
        gpu: GpuIndex,
        /// How many ranks it has.
        ranks: usize,
        /// What it has free.
        free: Mib,
    },
    /// The ranks' masks force uneven loads on the GPUs.
    Uneven {
        /// The most ranks on a GPU.
        most: usize,
        /// The fewest.
        least: usize,
    },
    /// GPUs that the scheduler gave the job have no rank.
    Idle {
        /// Which ones.
        gpus: IdSet,
        /// How many of the job's ranks run on other nodes.
        ranks_elsewhere: usize,
        /// Whether any rank on this node wants a GPU.
        is_wanted: bool,
    },
}

impl Concern {
    /// The GPU, if it is about one that lacks memory.
    pub fn gpu_short_of_memory(&self) -> Option<GpuIndex> {
        match self {
            Concern::Tight { gpu, .. }
            | Concern::NearlyFull { gpu, .. }
            | Concern::Lost { gpu, obstacle: Obstacle::Full(_) } => Some(*gpu),
            _ => None,
        }
    }

    /// What is amiss.
    pub fn cause(&self) -> String {
        match self {
            Concern::OnCpu(ranks) => {
                let they_run = if ranks.len() == 1 { "it runs" } else { "they run" };
                let ranks = listed("local rank", ranks);
                format!("no usable GPU for {ranks}, so {they_run} on the CPU (--cpu-fallback)")
            }
            Concern::Far { ranks: 1, partly: true, .. } => {
                "the job has 1 rank with some cores far from its GPU".into()
            }
            Concern::Far { ranks, partly: true, .. } => {
                format!("the job has {ranks} ranks with some cores far from their GPUs")
            }
            Concern::SpansNodes { ranks: 1, nodes } => {
                format!("1 rank has cores in {nodes} NUMA nodes")
            }
            Concern::SpansNodes { ranks, nodes } => {
                format!("{ranks} ranks have cores in up to {nodes} NUMA nodes each")
            }
            Concern::IdleCores { idle, cores, .. } => {
                format!("{idle} of the job's {cores} cores on this node are idle")
            }
            Concern::BesideOthers { ranks: 1 } => "1 rank shares cores with another job".into(),
            Concern::BesideOthers { ranks } => {
                format!("{ranks} ranks share cores with another job")
            }
            Concern::Squeezed { cores, alone } => {
                format!("other jobs leave a rank {} instead of {alone}", counted(*cores, "core"))
            }
            Concern::BetterSpare { chosen, spare, .. } => format!("chose {chosen} over {spare}"),
            Concern::Far { ranks: 1, .. } => "the job has 1 rank on CPUs far from its GPU".into(),
            Concern::Far { ranks, .. } => {
                format!("the job has {ranks} ranks on CPUs far from their GPUs")
            }
            Concern::SharedCores { ranks, cores, .. } => {
                let cores = counted(*cores, "core");
                format!("{ranks} ranks share cores (the job has {cores} on this node)")
            }
            Concern::Narrow { wanted, cores, .. } => {
                format!("-c is {wanted}, but a rank can have only {}", counted(*cores, "core"))
            }
            Concern::Threads { threads, cpus, .. } => {
                format!("a rank has {} on {}", counted(*threads, "thread"), counted(*cpus, "CPU"))
            }
            Concern::Lost { gpu, obstacle } => {
                format!("passed over GPU {gpu}, which {}", obstacle.of_one())
            }
            Concern::NearlyFull { gpu, free } => {
                format!("passed over GPU {gpu}, which has only {free} free")
            }
            Concern::Tight { gpu, ranks, free } => {
                format!("GPU {gpu} gets {} but has only {free} free", counted(*ranks, "rank"))
            }
            Concern::Uneven { most, least } => format!(
                "the ranks do not all see the same GPUs, which puts {most} on one GPU and {least} on another"
            ),
            Concern::Idle { gpus, ranks_elsewhere, .. } => {
                let have = if gpus.len() == 1 { "has" } else { "have" };
                let elsewhere = match ranks_elsewhere {
                    0 => String::new(),
                    1 => ", while 1 rank runs on another node".into(),
                    ranks => format!(", while {ranks} ranks run on other nodes"),
                };
                format!("the job's {} {have} no rank{elsewhere}", listed("GPU", gpus))
            }
        }
    }

    /// What to change, if anything helps.
    pub fn fix(&self) -> Option<String> {
        let fix = match self {
            Concern::OnCpu(_) => return None,
            Concern::IdleCores { wider: Some(cores), .. } => {
                return Some(format!("to use them, run more ranks or give -c {cores}"));
            }
            Concern::BetterSpare { spare, is_freer: false, .. } => {
                return Some(format!("to take the idle one, give --gpu-ids {}", spare.gpu));
            }
            Concern::BetterSpare { pinned: true, .. } => {
                "the launcher bound the rank next to the first, so add --bind deal or --prefer memory"
            }
            Concern::BetterSpare { .. } => {
                "the first is nearer or better linked, so add --prefer memory to take the second"
            }
            Concern::Far { hindrance: Hindrance::Binding, .. }
            | Concern::SharedCores { hindrance: Hindrance::Binding, .. }
            | Concern::Narrow { pinned: true, .. }
            | Concern::Threads { pinned: true, .. } => {
                "launch with gpurun -n, add --bind deal, \
                 or turn off the launcher's binding (mpirun --bind-to none)"
            }
            Concern::Far { hindrance: Hindrance::Map, .. } => {
                "compare --map-cpu and --map-gpu with gpurun topo"
            }
            Concern::SharedCores { hindrance: Hindrance::Map, .. } => {
                "give each rank cores of its own in --map-cpu"
            }
            Concern::Far { hindrance: Hindrance::OtherJobs, .. } => {
                "other jobs have the near ones, so give each job a smaller -c"
            }
            Concern::Far { hindrance: Hindrance::Reservation, .. } => {
                "use fewer ranks or cores, or reserve fewer of the near ones with --reserve-cpus"
            }
            Concern::BesideOthers { .. } => "give each job fewer ranks or a smaller -c",
            Concern::Squeezed { .. } => "to share cores with them, ask for more with -c",
            Concern::SpansNodes { .. } => {
                "give a rank fewer cores with -c, or spread its memory with --membind interleave"
            }
            Concern::IdleCores { .. } => "to use them, run more ranks",
            Concern::Far { out_of: 1, .. } => "use fewer cores, or ask for CPUs next to the GPU",
            Concern::Far { .. } => "use fewer ranks or cores, or ask for CPUs next to the GPUs",
            Concern::SharedCores { .. } => {
                "use fewer ranks or cores per rank, or ask for more cores"
            }
            Concern::Narrow { .. } => "lower -c",
            Concern::Threads { .. } => {
                "lower OMP_NUM_THREADS or the program's thread count, or give each rank more cores"
            }
            Concern::Lost { obstacle: Obstacle::Unserved, .. } => {
                "to use it, restart the daemon with more GPUs"
            }
            Concern::Lost { .. } => "name the GPUs to use with --gpu-ids",
            Concern::NearlyFull { .. } => "if that is enough, say what a rank needs with --gpu-mem",
            Concern::Tight { ranks: 1, .. } => "wait for memory with --gpu-mem and --wait-for-gpu",
            Concern::Tight { .. } => {
                "use fewer ranks, or wait for memory with --gpu-mem and --wait-for-gpu"
            }
            Concern::Uneven { .. } => "let every rank see all GPUs (srun --gpu-bind=none)",
            Concern::Idle { is_wanted: false, .. } => {
                "no rank here asks for one, so ask for fewer GPUs, or spread the ranks that do over all nodes"
            }
            Concern::Idle { ranks_elsewhere: 0, .. } => {
                "run more ranks or add --gpus-per-rank auto"
            }
            Concern::Idle { .. } => {
                "spread the ranks by GPU with gpurun --ranks-per-gpu or srun --ntasks-per-gpu, \
                 or add --gpus-per-rank auto"
            }
        };
        Some(fix.into())
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause())?;
        self.fix().map_or(Ok(()), |fix| write!(f, "; {fix}"))
    }
}
