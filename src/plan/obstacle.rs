//! Why a GPU can take no rank.

use super::groups::group_by;
use crate::node::{GpuIndex, Node, Vendor};
use crate::sys::IdSet;
use crate::units::{Mib, listed};

/// Why a GPU can take no rank at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// `--gpu-ids` leaves it out.
    NotListed,
    /// No rank's mask or cgroup shows it.
    Hidden(Vendor),
    /// A running MPS daemon leaves it out.
    Unserved,
    /// It is this vendor's, and the job uses another's.
    OtherVendor(Vendor),
    /// Its compute mode admits nobody.
    Prohibited,
    /// It admits one process, and has one.
    Held,
    /// Other jobs have it or wait for it, or it is busier than the job allows.
    Closed,
    /// It has only this much free, less than `--gpu-mem`.
    Full(Mib),
    /// It has only this much memory in all, far less than the others.
    Weak(Mib),
    /// It is the processor's own graphics, and the node has cards too.
    Integrated,
}

impl Obstacle {
    /// For a GPU that is not among those that some rank has `seen`.
    pub(super) fn of_unseen(node: &Node, gpu: GpuIndex, seen: &[GpuIndex]) -> Obstacle {
        let vendor = node.gpu(gpu).vendor;
        let is_other = seen.first().is_some_and(|&first| node.gpu(first).vendor != vendor);
        if is_other { Obstacle::OtherVendor(vendor) } else { Obstacle::Hidden(vendor) }
    }

    /// What is said of one GPU: `is not in --gpu-ids`.
    pub fn of_one(self) -> String {
        self.said_of(1)
    }

    fn said_of(self, gpus: usize) -> String {
        let is = if gpus == 1 { "is" } else { "are" };
        match self {
            Obstacle::NotListed => format!("{is} not in --gpu-ids"),
            Obstacle::Hidden(Vendor::Amd) => {
                format!("{is} hidden by a *_VISIBLE_DEVICES or a cgroup")
            }
            Obstacle::Hidden(vendor) => {
                format!("{is} hidden by {} or a cgroup", vendor.mask_variable())
            }
            Obstacle::Unserved => format!("{is} not served by the running MPS daemon"),
            Obstacle::OtherVendor(vendor) => {
                format!("{is} only for --vendor {}", vendor.option_value())
            }
            Obstacle::Integrated => format!("{is} integrated in the processor"),
            Obstacle::Prohibited => format!("{is} in compute mode Prohibited"),
            Obstacle::Held => format!("{is} in exclusive mode and held by another process"),
            Obstacle::Closed => format!("{is} reserved, waited for or too busy"),
            Obstacle::Weak(total) => format!("{is} far smaller than the others ({total})"),
            Obstacle::Full(free) if gpus == 1 => format!("has {free} free"),
            Obstacle::Full(free) => format!("have {free} free each"),
        }
    }
}

/// `GPU 0 has 1 GiB free, GPUs 1-3 are not in --gpu-ids`.
pub fn describe(obstacles: &[(GpuIndex, Obstacle)]) -> String {
    if obstacles.is_empty() {
        return "the node has none".into();
    }
    // By their words, since amounts that differ a little are shown alike.
    let groups = group_by(obstacles.iter().map(|member| (member.1.of_one(), *member)));
    let clause = |(_, members): (String, Vec<(GpuIndex, Obstacle)>)| {
        let gpus: IdSet = members.iter().map(|(gpu, _)| gpu.0).collect();
        let (_, obstacle) = members[0];
        format!("{} {}", listed("GPU", &gpus), obstacle.said_of(gpus.len()))
    };
    groups.into_iter().map(clause).collect::<Vec<_>>().join(", ")
}
