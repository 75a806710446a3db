//! The processes that the driver shows on the GPUs, and whose they are.

use std::collections::HashMap;

use super::barrier::Blocker;
use super::claim::Claim;
use crate::node::{Gpu, GpuIndex, GpuProcess, Node};
use crate::sys::process::{MAX_ANCESTORS, Process, ProcessId};
use crate::units::Mib;

/// The MPS server's name in `/proc`. It stays on a GPU when its clients have gone.
const MPS_SERVER: &str = "nvidia-cuda-mps";

/// One process on one GPU.
#[derive(Clone, Debug)]
pub struct Occupant {
    /// Its pid and user.
    pub blocker: Blocker,
    /// The memory that it holds there.
    pub used: Mib,
    /// It and its ancestors: a claimed process may be a script, whose child uses the GPU.
    pub lineage: Vec<ProcessId>,
    /// Whether it only serves other processes.
    pub is_server: bool,
}

/// The processes on each GPU of a node.
pub struct Users(Vec<Vec<Occupant>>);

impl Users {
    /// Looks the node's GPU processes up in `/proc`.
    pub fn of(node: &Node) -> Users {
        let mut known = HashMap::new();
        Users::found_by(node, |pid| known.entry(pid).or_insert_with(|| Process::read(pid)).clone())
    }

    /// For a saved node, whose pids mean nothing here.
    pub fn of_saved(node: &Node) -> Users {
        Users::found_by(node, |_| None)
    }

    fn found_by(node: &Node, mut read: impl FnMut(u32) -> Option<Process>) -> Users {
        let mut look_up = |&GpuProcess { pid, used }: &GpuProcess| {
            let process = read(pid);
            let lineage = std::iter::successors(process.clone(), |child| read(child.parent));
            Occupant {
                blocker: Blocker { pid, uid: process.as_ref().and_then(Process::uid) },
                used: used.unwrap_or_default(),
                lineage: lineage.take(MAX_ANCESTORS).map(|process| process.id).collect(),
                is_server: process.is_some_and(|process| process.name == MPS_SERVER),
            }
        };
        let on_gpu = |gpu: &Gpu| gpu.processes.iter().map(&mut look_up).collect();
        Users(node.gpus.iter().map(on_gpu).collect())
    }

    /// The processes on one GPU.
    pub fn on(&self, gpu: GpuIndex) -> &[Occupant] {
        &self.0[gpu.0]
    }

    /// What a claim's processes hold on a GPU; `None` if the driver does not show them yet.
    pub fn used(&self, gpu: GpuIndex, claim: &Claim) -> Option<Mib> {
        let theirs = self.on(gpu).iter().filter(|user| user.lineage.contains(&claim.process));
        Mib::sum(theirs.map(|user| user.used))
    }
}
