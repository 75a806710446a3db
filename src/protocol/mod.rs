//! How the ranks of a node find each other, and what they send.
//!
//! A rank that calls the library may be of another release than its peers. So the serialised name
//! of every field here stays, and a new field needs a default. The same holds for the types of other
//! folders that these messages contain, such as the options. `released.rs` tests that against
//! messages which a release has sent.

mod outer;
mod placement;
#[cfg(test)]
mod released;
pub mod rendezvous;
mod request;
mod reservation;
mod view_request;

pub use outer::{OuterPlacement, PLACED_VARIABLE, inherited_mask, lone_token};
pub use placement::{PlacedGpu, PlacedNic, RankPlacement};
pub use request::RankRequest;
pub use reservation::Reservation;
pub use view_request::{SidecarReply, ViewRequest, scan_time_limit};
