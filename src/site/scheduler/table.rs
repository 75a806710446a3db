//! All the schedulers that gpurun knows.

use super::interface::{Grant, Scheduler, TaskShape};
use super::slurm;
use crate::sys::Env;

const SCHEDULERS: [Scheduler; 1] = [slurm::SCHEDULER];

/// What the job has asked for, under whichever scheduler says so.
pub fn task_shape(env: &Env) -> TaskShape {
    SCHEDULERS.iter().find_map(|scheduler| (scheduler.task_shape)(env)).unwrap_or_default()
}

/// The scheduler's job that this process is in.
pub fn grant(env: &Env) -> Option<Box<dyn Grant>> {
    SCHEDULERS.iter().find_map(|scheduler| (scheduler.grant)(env))
}
