//! Claims and the queue: how the jobs of one node take turns, without a daemon.
//!
//! Jobs that start together all see the same freest GPU, since none has allocated yet. So each
//! chooses and records its choice under one lock, and the next counts it. A job that does not fit
//! leaves a ticket, and later jobs keep off the GPUs that it needs. Claims and tickets are small
//! files, and last as long as their processes.
//!
//! | File | Its job |
//! |---|---|
//! | `folder`, `store` | The shared folder, and what is kept there |
//! | `claim`, `ticket`, `demand` | What a running job records, and a waiting one |
//! | `users`, `occupancy` | Who is on each GPU, and what that means for another job |
//! | `line` | Which GPUs each waiter collects. Every job works this out alike |
//! | `place` | A waiter's own ticket, and how it sleeps |
//! | `barrier` | What keeps a job off a GPU, in words |
//!
//! Trouble with the folder is a warning, and the job runs.

mod barrier;
mod claim;
mod demand;
mod folder;
mod line;
mod occupancy;
mod place;
mod store;
mod ticket;
mod users;

pub use barrier::{Barrier, describe};
pub use claim::{Claim, ClaimedJob, Terms};
pub use demand::{Demand, Limits, Want, enclosing_claims};
pub use line::{Headway, Line};
pub use occupancy::Occupancy;
pub use place::{PlaceInLine, Wakening};
pub use store::{Store, folder};
pub use ticket::{WaitTicket, Waiter};
pub use users::Users;
