//! What a plan could not achieve, and what to do about it.

use std::fmt;

use super::obstacle::Obstacle;
use crate::node::GpuIndex;
use crate::sys::IdSet;
use crate::units::{Mib, counted, listed};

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
        /// Whether the launcher's binding is in the way.
        pinned: bool,
    },
    /// Ranks share cores.
    SharedCores {
        /// How many ranks.
        ranks: usize,
        /// How many cores the job has on the node.
        cores: usize,
        /// Whether the launcher's binding is in the way.
        pinned: bool,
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
    },
}

impl Concern {
    fn cause(&self) -> String {
        match self {
            Concern::OnCpu(ranks) => {
                let they_run = if ranks.len() == 1 { "it runs" } else { "they run" };
                let ranks = listed("local rank", ranks);
                format!("no usable GPU for {ranks}, so {they_run} on the CPU (--cpu-fallback)")
            }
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
            Concern::Idle { gpus, ranks_elsewhere } => {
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

    fn fix(&self) -> Option<&'static str> {
        Some(match self {
            Concern::OnCpu(_) => return None,
            Concern::Far { pinned: true, .. }
            | Concern::SharedCores { pinned: true, .. }
            | Concern::Narrow { pinned: true, .. }
            | Concern::Threads { pinned: true, .. } => {
                "launch with gpurun -n, add --bind deal, \
                 or turn off the launcher's binding (mpirun --bind-to none)"
            }
            Concern::Far { out_of: 1, .. } => "use fewer cores, or ask for CPUs next to the GPU",
            Concern::Far { .. } => "use fewer ranks or cores, or ask for CPUs next to the GPUs",
            Concern::SharedCores { .. } => "use fewer ranks or ask for more cores",
            Concern::Narrow { .. } => "lower -c",
            Concern::Threads { .. } => {
                "lower OMP_NUM_THREADS or the program's thread count, or give each rank more cores"
            }
            Concern::Lost { .. } => "name the GPUs to use with --gpu-ids",
            Concern::NearlyFull { .. } => "if that is enough, say what a rank needs with --gpu-mem",
            Concern::Tight { ranks: 1, .. } => "wait for memory with --gpu-mem and --wait-for-gpu",
            Concern::Tight { .. } => {
                "use fewer ranks, or wait for memory with --gpu-mem and --wait-for-gpu"
            }
            Concern::Uneven { .. } => "let every rank see all GPUs (srun --gpu-bind=none)",
            Concern::Idle { ranks_elsewhere: 0, .. } => {
                "run more ranks or add --gpus-per-rank auto"
            }
            Concern::Idle { .. } => {
                "spread the ranks by GPU with gpurun --ranks-per-gpu or srun --ntasks-per-gpu, \
                 or add --gpus-per-rank auto"
            }
        })
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause())?;
        self.fix().map_or(Ok(()), |fix| write!(f, "; {fix}"))
    }
}
