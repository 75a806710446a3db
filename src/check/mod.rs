//! The compute test: proof that a rank's GPU is the planned one and computes correctly.
//!
//! It runs in a child process with the rank's final environment and binding, so that it can be
//! timed out, may crash, and leaves no context behind for the program.

mod record;
mod review;

use std::process::Command;

pub use record::Record;
pub use review::{Review, review};

use crate::gpu::nvidia::self_test;
pub use crate::gpu::self_test::{Measured, SelfTestError, Task};
use crate::sys::Env;

impl Task {
    /// Runs the test in a child, to which `prepare` gives the rank's environment.
    pub fn run(
        &self,
        env: &Env,
        prepare: impl FnOnce(&mut Command),
    ) -> Result<Measured, SelfTestError> {
        self_test::run(env, self, prepare)
    }
}
