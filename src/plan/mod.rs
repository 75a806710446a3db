//! The planner: a pure function from a node, its ranks and a policy to one assignment per rank.
//!
//! It works in two stages, each a least-cost flow whose costs are the placement rules in order
//! (`docs/placement.md`): `choose` gives every rank its GPUs, and `cores` then gives it the
//! widest set of cores that keeps it as near. Nothing here reads a file, a clock or a variable.

mod assign;
mod capacity;
mod choose;
mod concern;
mod cores;
mod cost;
mod error;
mod explain;
mod flow;
mod groups;
mod input;
mod linked;
mod nics;
mod obstacle;
mod output;
mod pool;
mod slots;
mod stages;
mod verdict;

pub use concern::Concern;
pub use error::PlanError;
pub use input::{Bind, Claimed, GpusPerRank, MAX_RANKS, Neighbours, Policy, Prefer, RankResources};
pub use nics::{assign as assign_nics, one_network};
pub use output::{Assignment, Plan};
pub use pool::Distance;
pub use stages::plan;
