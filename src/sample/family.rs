//! Which rank a process belongs to.

use std::collections::HashMap;

use crate::sys::process::{Process, ProcessId};

/// What a process is to the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kin {
    /// This rank, or one of its descendants.
    Rank(usize),
    /// One of gpurun's own helpers, such as the sampler or the compute test.
    Helper,
    /// Nothing.
    Stranger,
}

/// The node's ranks.
#[derive(Clone)]
pub struct Family {
    ranks: HashMap<ProcessId, usize>,
    /// When the first began. No older process descends from one.
    eldest: u64,
}

impl Family {
    pub fn of(ranks: &[(usize, ProcessId)]) -> Family {
        Family {
            ranks: ranks.iter().map(|&(rank, process)| (process, rank)).collect(),
            eldest: ranks.iter().map(|(_, process)| process.start).min().unwrap_or(0),
        }
    }

    pub fn rank_of(&self, process: ProcessId) -> Option<usize> {
        self.ranks.get(&process).copied()
    }

    pub fn kin(&self, process: Process) -> Kin {
        let mut between = Vec::new();
        for ancestor in process.lineage().take_while(|ancestor| ancestor.id.start >= self.eldest) {
            if let Some(rank) = self.rank_of(ancestor.id) {
                return if between.iter().any(Process::is_helper) {
                    Kin::Helper
                } else {
                    Kin::Rank(rank)
                };
            }
            between.push(ancestor);
        }
        Kin::Stranger
    }
}
