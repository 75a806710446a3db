//! What a rank has to tell the user. The command prints it, and the library returns it.

use crate::check::Record;
use crate::fault::Fault;
use crate::node::Node;
use crate::options::Membind;
use crate::plan::Plan;

/// A node's plan, for showing.
pub struct Planned {
    /// The node.
    pub node: Node,
    /// The plan.
    pub plan: Plan,
    /// The local rank of each assignment.
    pub local_ranks: Vec<usize>,
    /// The `--membind` of each.
    pub membind: Vec<Membind>,
    /// Whether the ranks are MPS clients.
    pub mps: bool,
    /// All that the user should know.
    pub warnings: Vec<String>,
}

/// News for the user. Only one rank of a node gets it, and before the others go on: once any rank
/// has exited with an error, the launcher may kill the one that was about to explain.
pub enum Notice<'a> {
    /// The node has its plan.
    Planned(&'a Planned),
    /// The node's ranks have tested their GPUs.
    Checked(&'a [Record]),
    /// This rank has tested its GPUs, and `gpurun -n` collects the records of the whole job.
    Tested(&'a [Record]),
    /// gpurun is doing something that the user would want to know of.
    Note(&'a str),
    /// Something is amiss, and the job goes on.
    Warning(&'a str),
    /// The job cannot run.
    Failed(&'a Fault),
}

/// Takes the notices.
pub type Notify<'a> = &'a mut dyn FnMut(Notice);
