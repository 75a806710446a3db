//! The planner: a pure function from a node, its ranks and a policy to one assignment per rank.
//!
//! `stages.rs` has the order of work: `gpus/` gives every rank its GPUs, `cores/` then gives it
//! cores, and `review/` says what fell short. The rules are in `docs/placement.md`. Nothing here
//! reads a file, a clock or a variable, and every search stops after a fixed amount of work.

mod capacity;
mod concern;
mod cores;
mod distance;
mod error;
mod flow;
mod gpus;
mod groups;
mod input;
mod nics;
mod obstacle;
mod output;
mod pool;
mod review;
mod stages;
mod untangle;
mod verdict;
mod weak;

pub use capacity::{memory_for, room_for};
pub use concern::{Concern, Hindrance};
pub use distance::Distance;
pub use error::PlanError;
pub use input::{
    Access, Bind, Claimed, GpusPerRank, MAX_RANKS, Neighbours, Policy, Prefer, RankNeeds,
    RankResources,
};
pub use nics::{assign as assign_nics, one_network};
pub use output::{Assignment, Plan};
pub use stages::plan;
pub use weak::weak_gpus;
