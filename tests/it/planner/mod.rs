//! The planner by itself.

mod cases;
mod jobs;
mod oracle;
mod rules;
mod shapes;

pub use cases::seeded;
pub use jobs::{PlannerJob, assignments, dealt, pinned};
