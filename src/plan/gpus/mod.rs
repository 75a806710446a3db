//! Which GPUs each rank gets.
//!
//! `kinds` works out what each rank may have. `spread` then solves a least-cost flow, with an
//! estimate of how near the cores will be from `classes`. That is the best choice whenever the
//! estimate comes true and the ranks take one GPU and the same memory each. Otherwise `search`
//! improves on it, by the rules as `judge` scores them. `choose` puts these together.

mod choose;
mod classes;
mod cost;
mod improve;
mod judge;
mod kinds;
mod linked;
mod prices;
mod problem;
mod search;
mod spread;
mod start;

pub use choose::choose;
pub use kinds::RankKinds;
