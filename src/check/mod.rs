//! The compute test: proof that a rank's GPU is the planned one and computes correctly.
//!
//! It runs in a child process with the rank's final environment and binding, so that it can be
//! timed out, may crash, and leaves no context behind for the program.

mod record;
mod review;

pub use record::Record;
pub use review::{Review, review};

pub use crate::gpu::self_test::{Measured, SelfTestError, Task};
