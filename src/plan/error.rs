//! Why there is no plan, and what to do about it.

use super::input::{MAX_CORE_USES, MAX_KINDS, MAX_RANKS};
use super::obstacle::{self, Obstacle};
use crate::node::{CpuSet, GpuIndex};
use crate::units::{Mib, counted, listed};

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}; {}", self.cause(), self.fix())]
pub enum PlanError {
    /// Past [`MAX_RANKS`].
    TooManyRanks(usize),
    /// Past [`MAX_KINDS`].
    TooManyKinds(usize),
    /// Past [`MAX_CORE_USES`].
    TooManyCores(usize),
    /// `--reserve-cpus` leaves a rank no core.
    AllReserved {
        /// The rank's mask.
        cpus: CpuSet,
        /// Whether the job has other cores, which the launcher's binding keeps from it.
        is_pinned: bool,
    },
    /// A rank can use no GPU; each GPU with its obstacle.
    NoGpu(Vec<(GpuIndex, Obstacle)>),
    /// A rank can use fewer GPUs than `--gpus-per-rank`.
    TooFewGpus {
        /// What was asked for.
        wanted: usize,
        /// What there is.
        usable: usize,
    },
    /// `--gpu-mem` cannot be met.
    NoRoom {
        /// How many ranks need how much each.
        needs: Vec<(usize, Mib)>,
        /// How many would fit.
        fits: usize,
        /// What each GPU has.
        free: Vec<(GpuIndex, Obstacle)>,
    },
    /// More ranks than exclusive GPUs.
    Exclusive {
        /// How many ranks.
        ranks: usize,
        /// How many GPUs.
        gpus: usize,
        /// How many ranks would fit.
        fits: usize,
    },
}

impl PlanError {
    /// What is wrong.
    pub fn cause(&self) -> String {
        match self {
            PlanError::TooManyRanks(ranks) => {
                format!("{ranks} ranks on one node are more than the limit of {MAX_RANKS}")
            }
            PlanError::NoGpu(obstacles) => {
                format!("no usable GPU: {}", obstacle::describe(obstacles))
            }
            PlanError::TooFewGpus { wanted, usable } => {
                format!(
                    "--gpus-per-rank {wanted}: a rank can use only {} here",
                    counted(*usable, "GPU")
                )
            }
            PlanError::TooManyKinds(kinds) => format!(
                "the node's ranks have {kinds} different combinations of visible GPUs, -c, -g and --gpu-mem, more than the limit of {MAX_KINDS}"
            ),
            PlanError::TooManyCores(cores) => format!(
                "the cores of the node's ranks add up to {cores}, more than the limit of {MAX_CORE_USES}"
            ),
            PlanError::AllReserved { cpus, .. } => {
                format!(
                    "--reserve-cpus leaves no core for a rank that may use only {}",
                    listed("CPU", cpus)
                )
            }
            PlanError::NoRoom { needs, fits, free } => {
                let demand = |&(ranks, need): &(usize, Mib)| match ranks {
                    1 => format!("1 rank needs {need}"),
                    _ => format!("{ranks} ranks need {need} each"),
                };
                let demands = needs.iter().map(demand).collect::<Vec<_>>().join(", ");
                format!("{demands}, and there is room for {fits}: {}", obstacle::describe(free))
            }
            PlanError::Exclusive { ranks, gpus, .. } => {
                let (ranks, gpus) = (counted(*ranks, "rank"), counted(*gpus, "GPU"));
                format!("{ranks} cannot share {gpus} in exclusive-process mode")
            }
        }
    }

    /// What to change.
    pub fn fix(&self) -> String {
        match self {
            PlanError::TooManyRanks(_) => "use fewer ranks per node".into(),
            PlanError::TooManyKinds(_) => "give more of them the same".into(),
            PlanError::TooManyCores(_) => "use fewer ranks, or fewer cores for each".into(),
            PlanError::AllReserved { is_pinned: true, .. } => {
                "add --bind deal, or reserve fewer".into()
            }
            PlanError::AllReserved { .. } => "reserve fewer, or give --reserve-cpus none".into(),
            PlanError::NoGpu(_) => "add --cpu-fallback to run without one".into(),
            PlanError::TooFewGpus { .. } => "lower it or ask for more GPUs".into(),
            PlanError::NoRoom { .. } => "lower --gpu-mem or add --wait-for-gpu".into(),
            PlanError::Exclusive { fits, .. } => {
                format!("add --mps, or run at most {}", counted(*fits, "rank"))
            }
        }
    }
}
