//! gpurun gives each rank of a job the right GPU and the cores next to it, under any launcher.
//!
//! Data moves one way: a [`node::Node`], the ranks and a policy make a plan, and each rank
//! applies its part. `docs/architecture.md` has the map.

pub mod broker;
pub mod check;
pub mod cli;
pub mod doctor;
pub mod driver;
pub mod fault;
pub mod launch;
pub mod mps;
pub mod node;
pub mod plan;
pub mod rank;
pub mod sys;
pub mod units;
