//! Which rank a process belongs to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::sys::process::{Process, ProcessId};

/// What a process is to the job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kin {
    /// This rank, or one of its descendants.
    Rank(usize),
    /// One of gpurun's own helpers, such as the sampler or the compute test. In a watch, also a
    /// part of the job that is in no rank.
    Helper,
    /// Nothing.
    Stranger,
}

/// The node's ranks. Its clones are one list, which grows when a rank comes late.
#[derive(Clone, Default)]
pub struct RankFamily(Arc<Mutex<Members>>);

#[derive(Default)]
struct Members {
    ranks: HashMap<ProcessId, usize>,
    /// When the first began. No older process descends from one.
    eldest: u64,
    /// In a watch, the processes that the whole job descends from.
    roots: Vec<ProcessId>,
}

impl Members {
    fn find_eldest(&mut self) {
        self.eldest =
            self.ranks.keys().chain(&self.roots).map(|process| process.start).min().unwrap_or(0);
    }
}

impl RankFamily {
    pub fn of(ranks: &[(usize, ProcessId)]) -> RankFamily {
        let family = RankFamily::default();
        family.add(ranks);
        family
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, ranks: &[(usize, ProcessId)]) {
        let mut members = self.members();
        members.ranks.extend(ranks.iter().map(|&(rank, process)| (process, rank)));
        members.find_eldest();
    }

    pub fn set_roots(&self, roots: &[ProcessId]) {
        let mut members = self.members();
        members.roots = roots.to_vec();
        members.find_eldest();
    }

    /// Each rank's process, with its number.
    pub fn processes(&self) -> Vec<(usize, ProcessId)> {
        self.members().ranks.iter().map(|(&process, &rank)| (rank, process)).collect()
    }

    pub fn rank_of(&self, process: ProcessId) -> Option<usize> {
        self.members().ranks.get(&process).copied()
    }

    pub fn kin(&self, process: Process) -> Kin {
        let (mut between, eldest) = (Vec::new(), self.members().eldest);
        for ancestor in process.lineage().take_while(|ancestor| ancestor.id.start >= eldest) {
            if let Some(rank) = self.rank_of(ancestor.id) {
                return if between.iter().any(Process::is_helper) {
                    Kin::Helper
                } else {
                    Kin::Rank(rank)
                };
            }
            if self.members().roots.contains(&ancestor.id) {
                return Kin::Helper;
            }
            between.push(ancestor);
        }
        Kin::Stranger
    }
}
