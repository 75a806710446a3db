//! Why there is no plan, and what to do about it.

use super::input::MAX_RANKS;
use super::obstacle::{self, Obstacle};
use crate::node::GpuIndex;
use crate::units::{Mib, counted};

/// Why there is no plan.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}; {}", self.cause(), self.fix())]
pub enum PlanError {
    /// Past [`MAX_RANKS`].
    TooManyRanks(usize),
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
        /// How many ranks.
        ranks: usize,
        /// What each needs.
        need: Mib,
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
            PlanError::NoRoom { ranks, need, fits, free } => {
                let demand = match ranks {
                    1 => format!("1 rank needs {need}"),
                    _ => format!("{ranks} ranks need {need} each"),
                };
                format!("{demand}, and there is room for {fits}: {}", obstacle::describe(free))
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
            PlanError::NoGpu(_) => "add --cpu-fallback to run without one".into(),
            PlanError::TooFewGpus { .. } => "lower it or ask for more GPUs".into(),
            PlanError::NoRoom { .. } => "lower --gpu-mem or add --wait-for-gpu".into(),
            PlanError::Exclusive { fits, .. } => {
                format!("add --mps, or run at most {}", counted(*fits, "rank"))
            }
        }
    }
}
