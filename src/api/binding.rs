//! Undoing the binding of a running program.

use super::openmp;
use crate::fault::Fault;
use crate::sys::affinity::{self, SavedMemoryPolicy};
use crate::sys::{CpuSet, Env, reason};
use crate::units::listed;

/// What a process could use before a call bound it.
#[derive(Clone)]
pub struct SavedBinding {
    /// The CPUs of all its threads and of OpenMP's places, since OpenMP may have pinned the caller.
    pub cpus: CpuSet,
    /// `None` where a container forbids memory policies.
    memory: Option<SavedMemoryPolicy>,
}

impl SavedBinding {
    pub fn read(env: &Env) -> SavedBinding {
        let own = affinity::cpus().unwrap_or_default();
        SavedBinding {
            cpus: CpuSet::union([&own, &affinity::cpus_of_all_threads(), &openmp::places(env)]),
            memory: SavedMemoryPolicy::read().ok(),
        }
    }

    /// Gives every thread these CPUs again.
    pub fn restore_cpus(&self) -> Result<(), Fault> {
        bind_process(&self.cpus)
    }

    /// Gives the calling thread this memory policy again.
    pub fn restore_memory(&self) -> Result<(), Fault> {
        self.memory
            .as_ref()
            .map_or(Ok(()), SavedMemoryPolicy::restore)
            .map_err(|error| Fault::failed(format!("cannot undo --membind ({})", reason(&error))))
    }
}

/// Binds every thread of this process.
pub fn bind_process(cpus: &CpuSet) -> Result<(), Fault> {
    affinity::bind(cpus).map_err(|error| {
        Fault::failed(format!("cannot bind to {} ({})", listed("CPU", cpus), reason(&error)))
    })?;
    affinity::bind_other_threads(cpus);
    Ok(())
}
