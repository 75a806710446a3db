//! What one rank does for its whole node: gather the ranks' requests, plan, claim the GPUs, start
//! sidecars, and answer. `lead.rs` has those steps in order.

mod absent;
mod admission;
mod applicant;
mod by_hand;
mod decide;
mod gpu_order;
mod late;
mod lead;
mod mps;
mod network;
mod node_source;
mod notice;
mod placements;
mod planner_input;
mod preview;
mod programs;
mod proxies;
mod report;
pub mod reservations;
mod rivals;
mod shown_gpus;
mod threads;
mod unknowns;
mod usable_gpus;
mod wait;
mod wants;

pub use lead::{Answer, Audience, lead};
pub use notice::{Notice, Notify, Planned};
pub use preview::{ComponentRanks, Preview};
