//! Which cores each rank gets, once its GPUs are known.
//!
//! `widths` says how many. `quota` shares the pool's places out, so that few cores are shared and
//! as many as possible are near. `pack` then finds compact shapes within those quotas, or `deal`
//! hands them out in order where there is nothing to gain. `threads` turns cores into CPUs.

mod cells;
mod deal;
mod layout;
mod pack;
mod quota;
mod search;
mod threads;
pub mod widths;

pub use layout::{CoreLayout, assign, cores_of_ranks};
pub use quota::{Effort, Quotas};
