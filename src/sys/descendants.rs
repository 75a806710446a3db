//! Everything that this process has started, also what has lost its own parent since.

use std::collections::HashMap;

use rustix::process::{WaitId, WaitIdOptions, getpid, set_child_subreaper, waitid};

use super::process::{Process, ProcessId};

/// Finds the descendants of this process.
pub struct Descendants {
    /// Children that a shell started before it became gpurun, such as the `tee` of its log.
    inherited: Vec<ProcessId>,
}

fn by_parent() -> HashMap<u32, Vec<Process>> {
    let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
    for process in Process::all() {
        children.entry(process.parent).or_default().push(process);
    }
    children
}

impl Descendants {
    /// From now on, a descendant whose parent ends becomes our child.
    pub fn adopt() -> Descendants {
        let _ = set_child_subreaper(Some(getpid()));
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_children = waitid(WaitId::All, options).is_ok();
        let children = if has_children { by_parent().remove(&std::process::id()) } else { None };
        Descendants { inherited: children.iter().flatten().map(|child| child.id).collect() }
    }

    /// Those that still run, children before their parents. A process that `is_spared` is left
    /// out with all of its own descendants.
    pub fn list(&self, is_spared: impl Fn(&Process) -> bool) -> Vec<Process> {
        let mut children = by_parent();
        let (mut found, mut parents) = (Vec::new(), vec![std::process::id()]);
        while let Some(parent) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default() {
                if child.is_running() && !self.inherited.contains(&child.id) && !is_spared(&child) {
                    parents.push(child.id.pid);
                    found.push(child);
                }
            }
        }
        found.reverse();
        found
    }
}
