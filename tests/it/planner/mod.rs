//! The planner by itself.

mod jobs;
mod oracle;
mod rules;
mod shapes;

pub use jobs::{PlannerJob, assignments, dealt, pinned};
pub use oracle::seeded;
