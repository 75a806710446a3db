//! Finding the ranks beneath a process, which may be a launcher, a script or a rank itself.
//!
//! The innermost launcher's ranks count. Where there is none, each process on a GPU is a rank.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::gpu::nvidia::monitor::MPS_SERVER_NAME;
use crate::node::GpuIndex;
use crate::sample::loader::WORKER_NAME;
use crate::site::Identity;
use crate::sys::process::{MAX_ANCESTORS, Process, ProcessId};

/// The GPUs that the driver lists each pid on.
pub type GpusByPid = HashMap<u32, Vec<GpuIndex>>;

/// What a launcher calls a rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankNumber {
    pub rank: usize,
    /// The ranks on all nodes.
    pub size: usize,
    /// Names the launch on this node.
    pub launch: String,
}

/// A process with its descendants.
#[derive(Default)]
pub struct ProcessTree {
    pub id: ProcessId,
    pub name: String,
    /// The rank that it is, or is a part of.
    pub number: Option<RankNumber>,
    pub gpus: Vec<GpuIndex>,
    /// The oldest first.
    pub children: Vec<ProcessTree>,
}

/// A rank, with all of its tree that is not another rank.
pub struct FoundRank<'a> {
    pub tree: &'a ProcessTree,
    pub number: Option<&'a RankNumber>,
    /// Its first process on a GPU.
    pub on_gpu: Option<&'a ProcessTree>,
}

/// The trees of the outermost processes that `is_root` is true of, given each one's parent.
pub fn trees(
    is_root: impl Fn(&Process, Option<&Process>) -> bool,
    is_left_out: impl Fn(&Process) -> bool,
    gpus: &GpusByPid,
) -> Vec<ProcessTree> {
    let mut all: Vec<Process> = Process::all().filter(Process::is_running).collect();
    all.sort_by_key(|process| (process.id.start, process.id.pid));
    let by_pid: HashMap<u32, &Process> =
        all.iter().map(|process| (process.id.pid, process)).collect();
    let mut builder = TreeBuilder { children: HashMap::new(), is_left_out: &is_left_out, gpus };
    for process in &all {
        builder.children.entry(process.parent).or_default().push(process);
    }
    let mut unsearched: Vec<&Process> =
        all.iter().filter(|process| !by_pid.contains_key(&process.parent)).collect();
    let mut trees = Vec::new();
    while let Some(process) = unsearched.pop() {
        if is_root(process, by_pid.get(&process.parent).copied()) {
            trees.extend(builder.tree(process, 0));
        } else {
            unsearched.extend(builder.children.remove(&process.id.pid).unwrap_or_default());
        }
    }
    trees.sort_by_key(|tree| (tree.id.start, tree.id.pid));
    trees
}

struct TreeBuilder<'a> {
    children: HashMap<u32, Vec<&'a Process>>,
    is_left_out: &'a dyn Fn(&Process) -> bool,
    gpus: &'a GpusByPid,
}

impl TreeBuilder<'_> {
    fn tree(&mut self, process: &Process, depth: usize) -> Option<ProcessTree> {
        // The MPS daemon's name is cut to the same letters as its server's.
        let is_no_rank = process.is_helper()
            || process.name == MPS_SERVER_NAME
            || (depth > 0 && process.name == WORKER_NAME);
        if is_no_rank || depth > MAX_ANCESTORS || (self.is_left_out)(process) {
            return None;
        }
        let children = self.children.remove(&process.id.pid).unwrap_or_default();
        Some(ProcessTree {
            id: process.id,
            name: process.name.clone(),
            number: number_of(process),
            gpus: self.gpus.get(&process.id.pid).cloned().unwrap_or_default(),
            children: children
                .into_iter()
                .filter_map(|child| self.tree(child, depth + 1))
                .collect(),
        })
    }
}

fn number_of(process: &Process) -> Option<RankNumber> {
    let Identity { launcher, rank, size, launch, .. } = Identity::of_process(process)?;
    launcher.map(|_| RankNumber { rank, size, launch })
}

impl ProcessTree {
    /// The ranks in it, which may be none.
    pub fn ranks(&self) -> Vec<FoundRank<'_>> {
        self.ranks_under(None)
    }

    fn ranks_under(&self, parents: Option<&RankNumber>) -> Vec<FoundRank<'_>> {
        let own = (!self.gpus.is_empty()).then_some(FoundRank {
            tree: self,
            number: None,
            on_gpu: Some(self),
        });
        let below = self.children.iter().flat_map(|child| child.ranks_under(self.number.as_ref()));
        let found: Vec<FoundRank> = own.into_iter().chain(below).collect();
        if found.iter().any(|rank| rank.number.is_some()) {
            return found;
        }
        let on_gpu = found.first().and_then(|first| first.on_gpu);
        let number = self.number.as_ref().filter(|&own| Some(own) != parents);
        // A task that starts a process for each GPU is a launcher, though it sets no variable.
        let gpus = |rank: &FoundRank| rank.on_gpu.map(|process| process.gpus.clone());
        let has_same_gpus = found.windows(2).all(|pair| gpus(&pair[0]) == gpus(&pair[1]));
        // The script around a single program is part of its rank, as are the programs that follow.
        if (number.is_some() && has_same_gpus) || found.len() == 1 {
            vec![FoundRank { tree: self, number, on_gpu }]
        } else {
            found
        }
    }

    /// The whole of it as one rank.
    pub fn as_rank(&self) -> FoundRank<'_> {
        FoundRank { tree: self, number: None, on_gpu: None }
    }

    /// The first of its processes, itself included, that `is_wanted`.
    pub fn find(&self, is_wanted: &impl Fn(&ProcessTree) -> bool) -> Option<&ProcessTree> {
        if is_wanted(self) {
            Some(self)
        } else {
            self.children.iter().find_map(|child| child.find(is_wanted))
        }
    }

    pub fn contains(&self, process: ProcessId) -> bool {
        self.find(&|tree| tree.id == process).is_some()
    }
}

impl FoundRank<'_> {
    /// The process whose variables are the program's, past any wrappers that set some.
    pub fn innermost(&self) -> ProcessId {
        let chain = std::iter::successors(Some(self.tree), |tree| tree.children.last());
        self.on_gpu.or(chain.last()).unwrap_or(self.tree).id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: u32, children: Vec<ProcessTree>) -> ProcessTree {
        ProcessTree { id: ProcessId { pid, start: 0 }, children, ..ProcessTree::default() }
    }

    fn on_gpu(gpu: usize, pid: u32) -> ProcessTree {
        ProcessTree { gpus: vec![GpuIndex(gpu)], ..process(pid, vec![]) }
    }

    /// Gives a tree a launcher's variables, except where an inner launcher has set its own.
    fn launched(launch: &str, rank: usize, mut tree: ProcessTree) -> ProcessTree {
        tree.number.get_or_insert(RankNumber { rank, size: 8, launch: launch.into() });
        tree.children =
            tree.children.into_iter().map(|child| launched(launch, rank, child)).collect();
        tree
    }

    /// Each rank's pid and number.
    fn ranks(tree: ProcessTree) -> Vec<(u32, Option<usize>)> {
        tree.ranks()
            .iter()
            .map(|rank| (rank.tree.id.pid, rank.number.map(|number| number.rank)))
            .collect()
    }

    #[test]
    fn the_innermost_launchers_ranks_count_with_their_wrappers() {
        let wrapped = launched("torchrun", 4, process(3, vec![on_gpu(0, 4)]));
        let without_gpu = launched("torchrun", 5, process(5, vec![]));
        let task = launched("srun", 1, process(2, vec![wrapped, without_gpu]));
        assert_eq!(ranks(process(1, vec![task])), [(3, Some(4)), (5, Some(5))]);
    }

    #[test]
    fn without_a_launcher_each_process_on_a_gpu_is_a_rank() {
        let two = vec![process(2, vec![on_gpu(0, 3)]), on_gpu(0, 4), process(5, vec![])];
        assert_eq!(ranks(process(1, two)), [(2, None), (4, None)]);
        assert_eq!(ranks(process(1, vec![on_gpu(0, 2), process(3, vec![])])), [(1, None)]);
        assert_eq!(ranks(process(1, vec![process(2, vec![])])), []);
    }

    #[test]
    fn a_task_is_split_only_if_its_processes_use_different_gpus() {
        let task = |second| {
            launched("srun", 3, ProcessTree { children: vec![on_gpu(second, 2)], ..on_gpu(0, 1) })
        };
        assert_eq!(ranks(task(0)), [(1, Some(3))]);
        assert_eq!(ranks(task(1)), [(1, None), (2, None)]);
    }
}
