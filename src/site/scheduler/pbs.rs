//! PBS. gpurun leaves its jobs to mpirun, which reads their hosts itself.

use super::interface::Scheduler;

pub const SCHEDULER: Scheduler =
    Scheduler { host_variables: &["PBS_NODEFILE"], ..Scheduler::UNKNOWN };
