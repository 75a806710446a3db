//! The steps that every rank takes to be placed, in the command and in the library alike.

use super::ask::ask;
use super::variables::inherited;
use crate::fault::Fault;
use crate::leader::{Answer, Notice, Notify};
use crate::options::Membind;
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::{Identity, Job};
use crate::sys::affinity::MemoryPolicy;
use crate::sys::sidecar::Sidecar;
use crate::sys::{Env, affinity, reason};
use crate::units::listed;

/// A rank that has its place.
pub struct Placed {
    /// Its part of the plan.
    pub placement: RankPlacement,
    /// The sidecars that it has started.
    pub sidecars: Vec<Sidecar>,
    /// Whether an outer gpurun made the placement, and has applied it already.
    pub is_inherited: bool,
}

impl Placed {
    /// The place that an outer gpurun has given this rank already. There is then nothing to ask for.
    pub fn by_outer_gpurun(env: &Env, identity: &Identity) -> Option<Placed> {
        let placement = inherited(env, identity)?;
        Some(Placed { placement, sidecars: Vec::new(), is_inherited: true })
    }
}

/// Places the calling process: it sends its request, and applies the answer.
///
/// A fault has been told to the user by the time that it is returned, by this rank or another.
pub fn place(job: &Job, request: RankRequest, notify: Notify) -> Result<Placed, Fault> {
    let (in_program, membind) = (request.in_program, request.settings.membind);
    let Answer { placement, sidecars } = ask(job, request, notify)?;

    if let Err(fault) = bind_cpus(&placement) {
        return Err(if in_program { fault } else { fail_alone(job, fault, notify) });
    }
    if let Err(error) = bind_memory(&placement, membind)
        && (in_program || job.identity.local_rank == 0)
    {
        let cause = reason(&error);
        let warning = format!("--membind is refused here ({cause}), so memory follows first touch");
        notify(Notice::Warning(&warning));
    }
    if in_program {
        apply_to_running_program(&placement)?;
    }
    Ok(Placed { placement, sidecars, is_inherited: false })
}

/// Reports a fault that only this rank knows of, and ends the job.
pub fn fail_alone(job: &Job, fault: Fault, notify: Notify) -> Fault {
    notify(Notice::Failed(&fault));
    job.abort(1, fault.kind as u8);
    fault
}

/// Binds the calling thread, and so all that it starts or becomes.
fn bind_cpus(placement: &RankPlacement) -> Result<(), Fault> {
    if !placement.bind {
        return Ok(());
    }
    affinity::bind(&placement.cpus).map_err(|error| {
        let (cpus, cause) = (listed("CPU", &placement.cpus), reason(&error));
        let fix = "each rank may have a cpuset of its own; try --bind none";
        Fault::failed(format!("cannot bind to {cpus} ({cause}): {fix}"))
    })
}

fn bind_memory(placement: &RankPlacement, membind: Membind) -> std::io::Result<()> {
    let policy = match membind {
        _ if placement.memory_nodes.is_empty() => return Ok(()),
        Membind::None => return Ok(()),
        Membind::Preferred => MemoryPolicy::Preferred,
        Membind::Strict => MemoryPolicy::Strict,
        Membind::Interleave => MemoryPolicy::Interleave,
    };
    affinity::bind_memory(&placement.memory_nodes, policy)
}

/// A program that runs already may have other threads, and no variable reaches its loader any more.
#[cold]
fn apply_to_running_program(placement: &RankPlacement) -> Result<(), Fault> {
    if placement.bind {
        affinity::bind_other_threads(&placement.cpus);
    }
    match &placement.shim {
        Some(shim) => shim.load().map_err(Fault::failed),
        None => Ok(()),
    }
}
