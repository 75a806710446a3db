//! The ranks that an observer has found so far. A job may start, end and restart ranks meanwhile.

use super::given::RankAccess;
use super::search::{FoundRank, ProcessTree, RankNumber};
use crate::gpu::DeviceView;
use crate::sys::process::{Process, ProcessId};

/// Past this many ranks on one node, no more are watched.
const MAX_RANKS: usize = 4096;

/// One rank. Its place in the list is its number in the node's recording.
pub struct RankSlot {
    pub process: ProcessId,
    pub number: Option<RankNumber>,
    pub access: RankAccess,
    /// Whether it has turned out to be a launcher, or the script around one.
    pub is_launcher: bool,
}

#[derive(Default)]
pub struct RankSlots(pub Vec<RankSlot>);

fn tree_of(trees: &[ProcessTree], process: ProcessId) -> Option<&ProcessTree> {
    trees.iter().find_map(|tree| tree.find(&|tree| tree.id == process))
}

impl RankSlots {
    /// Marks what was taken for a rank and has since started ranks. `starts_ranks_elsewhere` tells
    /// that where they are not its children.
    pub fn mark_launchers(
        &mut self,
        trees: &[ProcessTree],
        found: &[FoundRank],
        starts_ranks_elsewhere: impl Fn(&ProcessTree) -> bool,
    ) {
        let is_launcher = |tree: &ProcessTree| {
            found.iter().any(|rank| rank.number.is_some() && tree.contains(rank.tree.id))
                || starts_ranks_elsewhere(tree)
        };
        for slot in &mut self.0 {
            if found.iter().all(|rank| rank.tree.id != slot.process) {
                slot.is_launcher |= tree_of(trees, slot.process).is_some_and(is_launcher);
            }
        }
    }

    /// Takes in the result of a search. Returns the new processes, each with its slot.
    pub fn update(
        &mut self,
        trees: &[ProcessTree],
        found: &[FoundRank],
        view: DeviceView,
    ) -> Vec<(usize, ProcessId)> {
        let earlier: Vec<&ProcessTree> = self
            .0
            .iter()
            .filter(|slot| !slot.is_launcher)
            .filter_map(|slot| tree_of(trees, slot.process))
            .collect();
        let mut new = Vec::new();
        for rank in found {
            let process = rank.tree.id;
            let known = self.0.iter().position(|slot| slot.process == process);
            // Which processes are on a GPU changes, and the ranks must not change with it.
            let overlaps =
                |tree: &&ProcessTree| tree.contains(process) || rank.tree.contains(tree.id);
            if known.is_none() && rank.number.is_none() && earlier.iter().any(overlaps) {
                continue;
            }
            let Some(place) = known.or_else(|| self.take_slot(rank)) else { continue };
            if known.is_none() {
                new.push((place, process));
            }
            if let Some(env) =
                Process::read(rank.innermost().pid).and_then(|process| process.environment())
            {
                self.0[place].access = RankAccess::of(&env, view);
            }
        }
        new
    }

    /// A rank that is started again goes on in its old slot.
    fn take_slot(&mut self, rank: &FoundRank) -> Option<usize> {
        let slot = RankSlot {
            process: rank.tree.id,
            number: rank.number.cloned(),
            access: RankAccess::default(),
            is_launcher: false,
        };
        let number = |slot: &RankSlot| slot.number.as_ref().map(|number| number.rank);
        let is_its = |old: &RankSlot| {
            number(old) == number(&slot) && !old.is_launcher && !old.process.is_alive()
        };
        if let Some(place) = self.0.iter().position(is_its) {
            self.0[place] = slot;
            return Some(place);
        }
        if self.0.len() == MAX_RANKS {
            return None;
        }
        self.0.push(slot);
        Some(self.0.len() - 1)
    }

    pub fn any_alive(&self) -> bool {
        self.0.iter().any(|slot| slot.process.is_alive())
    }
}
