//! Looks over a finished plan: why each GPU was chosen or passed over, and what was not achieved.

mod about_cores;
mod about_gpus;
mod finished;
mod verdicts;

pub use about_gpus::better_spare;
pub use finished::PlanReview;

use super::concern::Concern;
use super::verdict::Verdict;

impl PlanReview<'_> {
    /// What became of each GPU.
    pub fn verdicts(&self) -> Vec<Verdict> {
        verdicts::of(self)
    }

    /// What the user would want to change.
    pub fn concerns(&self) -> Vec<Concern> {
        [about_gpus::concerns(self), about_cores::concerns(self)].concat()
    }
}
