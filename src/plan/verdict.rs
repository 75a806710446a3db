//! Why a GPU was chosen or passed over.

use std::fmt;

use super::obstacle::Obstacle;

/// What became of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// It has ranks.
    Chosen {
        /// How many.
        ranks: usize,
        /// Why it has them.
        reason: &'static str,
    },
    /// It could take none.
    Unusable(Obstacle),
    /// It was not needed.
    Spare {
        /// Why the others were better.
        reason: &'static str,
    },
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Verdict::Chosen { reason, .. } => write!(f, "chosen: {reason}"),
            Verdict::Unusable(Obstacle::Full(_)) => {
                write!(f, "passed over: less free memory than --gpu-mem")
            }
            Verdict::Unusable(obstacle) => write!(f, "passed over: it {}", obstacle.of_one()),
            Verdict::Spare { reason } => write!(f, "passed over: {reason}"),
        }
    }
}
