//! What the picture shows, for a plan or for a run.

use crate::cli::show::plan::headline;
use crate::cli::show::text::brief;
use crate::leader::{ComponentRanks, Planned};
use crate::node::{CpuSet, GpuIndex, Node};
use crate::sys::IdSet;
use crate::units::{Mib, listed};

/// What is to be drawn.
pub struct Scene<'a> {
    pub headline: Option<String>,
    pub node: &'a Node,
    pub ranks: Vec<DrawnRank<'a>>,
    /// One for each GPU of the node.
    pub gpus: Vec<DrawnGpu>,
    /// A sentence that explains the bars.
    pub memory_legend: &'static str,
}

/// Where one rank runs.
pub struct DrawnRank<'a> {
    pub number: usize,
    pub cpus: &'a CpuSet,
    pub gpus: &'a [GpuIndex],
}

/// What is said of one GPU.
pub struct DrawnGpu {
    /// Why it was chosen or passed over.
    pub reason: String,
    /// `None` where nothing is known of its memory.
    pub memory: Option<MemoryBar>,
}

/// A GPU's memory.
pub struct MemoryBar {
    /// The length of the bar.
    pub total: Mib,
    pub others: Mib,
    pub own: Mib,
    pub label: String,
}

impl<'a> Scene<'a> {
    pub fn of_plan(planned: &'a Planned, components: &[ComponentRanks]) -> Scene<'a> {
        let assignments = planned.local_ranks.iter().zip(&planned.plan.assignments);
        let ranks = assignments.map(|(&number, assignment)| DrawnRank {
            number,
            cpus: &assignment.cpus,
            gpus: &assignment.gpus,
        });
        let ranks: Vec<DrawnRank> = ranks.collect();
        let needs = components
            .iter()
            .flat_map(|component| std::iter::repeat_n(component.settings.gpu_mem, component.count));
        let mut asked = vec![Mib(0); planned.node.gpus.len()];
        for (rank, need) in ranks.iter().zip(needs) {
            rank.gpus.iter().for_each(|gpu| asked[gpu.0].0 += need.unwrap_or_default().0);
        }
        let gpu = |index: GpuIndex| DrawnGpu {
            reason: planned.plan.verdicts[index.0].to_string(),
            memory: MemoryBar::before_start(&planned.node, index, asked[index.0]),
        };
        Scene {
            headline: Some(headline(planned)),
            node: &planned.node,
            ranks,
            gpus: planned.node.gpu_indices().map(gpu).collect(),
            memory_legend: "A bar is a GPU's memory: dark grey is taken, colour is what --gpu-mem \
                asks for, and the rest is free.",
        }
    }

    /// The ranks that were given a GPU.
    pub fn ranks_on(&self, gpu: GpuIndex) -> IdSet {
        self.ranks.iter().filter(|rank| rank.gpus.contains(&gpu)).map(|rank| rank.number).collect()
    }
}

impl MemoryBar {
    /// A GPU as the node has it, with what the job asks for on top.
    pub fn before_start(node: &Node, index: GpuIndex, asked: Mib) -> Option<MemoryBar> {
        let gpu = node.gpu(index);
        let total = gpu.total.or(gpu.free)?;
        let label = match (gpu.free, gpu.total) {
            (Some(free), Some(total)) => format!("{free} free of {total}"),
            (Some(free), None) => format!("{free} free"),
            (None, _) => total.to_string(),
        };
        let others = Mib(total.0.saturating_sub(gpu.free.unwrap_or(total).0));
        Some(MemoryBar { total, others, own: asked, label })
    }
}

/// `rank 3`, `ranks 0,2,...,38`.
pub fn briefly_listed(noun: &str, set: &IdSet) -> String {
    if set.len() == 1 { listed(noun, set) } else { format!("{noun}s {}", brief(set)) }
}
