//! Finding out a node on which no task can start. It is always the first to be free, so it would
//! fail most of the list.

use std::collections::HashMap;
use std::process::ExitStatus;

use super::slots::Slot;
use crate::fault::FaultKind;

/// A node is given up when gpurun has failed there this often in a row.
const MAX_REFUSALS: usize = 3;

/// For the nodes that still get tasks, how often gpurun has failed there in a row. Nodes that share
/// their slots go by the name of the first.
pub struct NodeHealth<'a>(HashMap<&'a str, usize>);

impl<'a> NodeHealth<'a> {
    pub fn new(slots: &'a [Slot]) -> NodeHealth<'a> {
        NodeHealth(slots.iter().map(|slot| (name(slot), 0)).collect())
    }

    pub fn is_in_use(&self, slot: &Slot) -> bool {
        self.0.contains_key(name(slot))
    }

    /// Counts a task's end, and tells whether its nodes are given up for that. A program can have
    /// gpurun's status too, so they are blamed only if other nodes do better.
    pub fn gives_up_after(&mut self, slot: &Slot, status: ExitStatus) -> bool {
        let Some(refusals) = self.0.get_mut(name(slot)) else { return false };
        let is_refusal = status.code() == Some(FaultKind::Failed as i32);
        *refusals = if is_refusal { *refusals + 1 } else { 0 };
        let is_broken = *refusals >= MAX_REFUSALS && self.0.values().any(|&others| others == 0);
        if is_broken {
            self.0.remove(name(slot));
        }
        is_broken
    }
}

fn name(slot: &Slot) -> &str {
    &slot.hosts[0].name
}
