//! Claims between jobs on one node. Jobs that start together all see the same freest GPU, since
//! none has allocated yet; so each chooses and records its choice under one lock, and the next
//! counts it. There is no daemon: a claim is a small file, and lasts as long as its process.
//!
//! Claims are advice. Whatever goes wrong here is a warning, and the job runs.

mod claim;
mod store;

use std::collections::HashSet;

pub use claim::{Claim, Held};
pub use store::{Store, folder};

use crate::node::{Gpu, Node};
use crate::plan::{Claimed, Neighbours};
use crate::sys::process::{Process, ProcessId};
use crate::units::Mib;

/// The memory that each process on each GPU holds, with its ancestors: a claimed process may be a
/// script, whose child uses the GPU.
pub struct Users(Vec<Vec<(HashSet<ProcessId>, Mib)>>);

impl Users {
    /// Looks the node's GPU processes up in `/proc`.
    pub fn of(node: &Node) -> Users {
        let users = |gpu: &Gpu| {
            gpu.processes
                .iter()
                .map(|process| {
                    (lineage(Process::read(process.pid)), process.used.unwrap_or_default())
                })
                .collect()
        };
        Users(node.gpus.iter().map(users).collect())
    }

    /// What a claim's processes hold on a GPU; `None` if the driver does not show them yet.
    pub fn used(&self, gpu: usize, claim: &Claim) -> Option<Mib> {
        let theirs = self.0[gpu].iter().filter(|(lineage, _)| lineage.contains(&claim.process));
        theirs.map(|(_, used)| used.0).reduce(u64::saturating_add).map(Mib)
    }
}

fn lineage(process: Option<Process>) -> HashSet<ProcessId> {
    process.into_iter().flat_map(Process::lineage).map(|process| process.id).collect()
}

/// Sums claims up for the planner.
pub fn neighbours(node: &Node, users: &Users, claims: &[Held]) -> Neighbours {
    let mut neighbours =
        Neighbours { gpus: vec![Claimed::default(); node.gpus.len()], cpus: Vec::new() };
    // A gpurun inside another divides up what the outer one claimed; it does not compete with it.
    let ours = if claims.is_empty() { HashSet::new() } else { lineage(Process::current()) };
    for Held { claim, trusted, .. } in
        claims.iter().filter(|held| !ours.contains(&held.claim.process))
    {
        neighbours.cpus.extend(claim.cpus.clone());
        for index in (0..node.gpus.len()).filter(|&index| claim.is_on(&node.gpus[index])) {
            let (used, sum) = (users.used(index, claim), &mut neighbours.gpus[index]);
            let (ranks, reserved) = if *trusted {
                (&mut sum.own_ranks, &mut sum.own_reserved)
            } else {
                (&mut sum.other_ranks, &mut sum.other_reserved)
            };
            *ranks += 1;
            reserved.0 = reserved.0.saturating_add(
                claim.need_mib.unwrap_or_default().0.saturating_sub(used.unwrap_or_default().0),
            );
            sum.pending += usize::from(used.is_none());
        }
    }
    neighbours
}
