//! The job that this process is a rank of.

use std::ffi::OsString;

use super::identity::Identity;
use super::launcher::Abort;
use super::scheduler::{self, Grant, TaskShape};
use crate::sys::Env;

/// What is true of the whole job, as one of its ranks sees it.
pub struct Job {
    /// This rank's environment.
    pub env: Env,
    /// This rank's place among the others.
    pub identity: Identity,
    /// What the job has asked its scheduler for.
    pub shape: TaskShape,
    /// What it was given, if it runs under a scheduler.
    pub grant: Option<Box<dyn Grant>>,
    /// Whether `gpurun -n` started the launcher.
    pub launched: bool,
    /// Whether the plan is only to be shown, so that nothing is claimed or started.
    pub preview: bool,
    /// The program and its arguments, for a report.
    pub command: Vec<OsString>,
}

impl Job {
    /// A real job that the user's own launcher, or none, has started.
    pub fn new(env: &Env, identity: &Identity) -> Job {
        Job {
            env: env.clone(),
            identity: identity.clone(),
            shape: scheduler::task_shape(env),
            grant: scheduler::grant(env),
            launched: false,
            preview: false,
            command: Vec::new(),
        }
    }

    /// Ends the whole job, so that no rank waits in `MPI_Init` for one that will never come. If
    /// the `informed` ranks, which end by themselves, are all that it has, nothing is needed.
    pub fn abort(&self, informed: usize, status: u8) {
        if let Some(launcher) = self.identity.launcher
            && self.identity.may_exceed(informed)
            && !self.preview
        {
            let size_is_known = self.identity.size_is_known;
            (launcher.abort)(&self.env, &Abort { status, launched: self.launched, size_is_known });
        }
    }
}
