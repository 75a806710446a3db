//! `gpurun plan` and `-v`: a plan as a table that fits a screen, and as JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::document::{Document, FORMAT};
use super::text::{brief, columns, known, titles};
use crate::leader::Planned;
use crate::node::{CpuSet, GpuIndex, Node, Uuid, Vendor};
use crate::options::Membind;
use crate::plan::{Assignment, Distance};
use crate::sys::IdSet;
use crate::units::counted;

/// Where the ranks of one node go.
#[derive(Serialize)]
pub struct PlanDocument<'a> {
    format: u32,
    /// The node's host name.
    node: Option<&'a str>,
    /// Whether the ranks are MPS clients.
    mps: bool,
    /// Each rank's place.
    ranks: Vec<PlannedRank<'a>>,
    /// What became of each GPU of the node.
    gpus: Vec<PlannedGpu<'a>>,
    /// What the plan could not achieve.
    warnings: &'a [String],
    #[serde(skip)]
    planned: &'a Planned,
}

/// One rank's place.
#[derive(Serialize)]
pub struct PlannedRank<'a> {
    /// Its number on the node.
    local_rank: usize,
    /// The indices of its GPUs; empty if it runs on the CPU.
    gpus: &'a [GpuIndex],
    /// Its CPUs, if the node's are known.
    cpus: Option<&'a CpuSet>,
    /// The NUMA node that holds most of them.
    numa: Option<u32>,
    /// How many cores they are.
    cores: usize,
    /// How far the farthest of them is from its GPUs.
    distance: Distance,
    /// Its `--membind`.
    membind: &'static str,
    /// The name of its network card.
    nic: Option<&'a str>,
    /// The names of all its network cards, that one first.
    nics: Vec<&'a str>,
}

#[derive(Serialize)]
struct PlannedGpu<'a> {
    /// Its number, as in `gpurun topo`.
    index: GpuIndex,
    /// Its maker.
    vendor: Vendor,
    /// Its UUID.
    uuid: Option<&'a Uuid>,
    /// How many ranks it has.
    ranks: usize,
    /// Why it was chosen or passed over, for people.
    why: String,
}

impl PlannedRank<'_> {
    pub fn all_of(planned: &Planned) -> Vec<PlannedRank<'_>> {
        let assignments = planned.local_ranks.iter().zip(&planned.plan.assignments);
        let ranks =
            assignments.zip(&planned.membind).map(|((&local_rank, assignment), &membind)| {
                PlannedRank {
                    local_rank,
                    gpus: &assignment.gpus,
                    cpus: Some(&assignment.cpus).filter(|cpus| !cpus.is_empty()),
                    numa: assignment.numa,
                    cores: assignment.cores,
                    distance: assignment.distance,
                    membind: membind.into(),
                    nic: assignment.nics.first().map(|&nic| planned.node.nics[nic].name.as_str()),
                    nics: assignment
                        .nics
                        .iter()
                        .map(|&nic| planned.node.nics[nic].name.as_str())
                        .collect(),
                }
            });
        ranks.collect()
    }
}

impl PlanDocument<'_> {
    pub fn new(planned: &Planned) -> PlanDocument<'_> {
        let (node, plan) = (&planned.node, &planned.plan);
        let gpus = node.gpu_indices().zip(&plan.verdicts).map(|(index, verdict)| PlannedGpu {
            index,
            vendor: node.gpu(index).vendor,
            uuid: node.gpu(index).uuid.as_ref(),
            ranks: plan.load(index),
            why: verdict.to_string(),
        });
        PlanDocument {
            format: FORMAT,
            node: node.name.as_deref(),
            mps: planned.mps,
            ranks: PlannedRank::all_of(planned),
            gpus: gpus.collect(),
            warnings: &planned.warnings,
            planned,
        }
    }

    fn gpu_table(&self) -> String {
        let mut rows = vec![titles(["GPU", "Rank count", "Free memory", "Why"])];
        for gpu in &self.gpus {
            let free = known(self.planned.node.gpu(gpu.index).free);
            rows.push(vec![gpu.index.to_string(), gpu.ranks.to_string(), free, gpu.why.clone()]);
        }
        columns(&rows)
    }
}

impl Document for PlanDocument<'_> {
    fn text(&self) -> String {
        let mut sections = vec![headline(self.planned) + "\n", rank_table(self.planned)];
        if !self.gpus.is_empty() {
            sections.push(self.gpu_table());
        }
        let most = self.planned.plan.most_on_one_gpu();
        let has_mps = self
            .planned
            .plan
            .assignments
            .iter()
            .flat_map(|rank| &rank.gpus)
            .all(|&gpu| self.planned.node.gpu(gpu).vendor.is_nvidia());
        if most > 1 && has_mps && !self.mps {
            sections.push(format!(
                "Up to {most} ranks time-share a GPU; --mps lets their kernels run together.\n"
            ));
        }
        sections.join("\n")
    }

    fn text_aside(&self) -> String {
        format!("gpurun: {}", self.text())
    }

    fn warnings(&self) -> &[String] {
        self.warnings
    }
}

/// `40 ranks on 2 GPUs of n1`.
pub fn headline(planned: &Planned) -> String {
    let (node, plan) = (&planned.node, &planned.plan);
    let ranks = counted(plan.assignments.len(), "rank");
    let gpus = counted(node.gpu_indices().filter(|&gpu| plan.load(gpu) > 0).count(), "GPU");
    let place = node.name.as_ref().map_or(String::new(), |name| format!(" of {name}"));
    format!("{ranks} on {gpus}{place}")
}

/// Ranks that differ only in their CPUs and NICs, and so share a row.
#[derive(Default)]
struct AlikeRanks<'a> {
    numbers: Vec<usize>,
    membind: &'static str,
    assignments: Vec<&'a Assignment>,
}

fn rank_table(planned: &Planned) -> String {
    let mut groups: BTreeMap<_, AlikeRanks> = BTreeMap::new();
    let ranks = planned.local_ranks.iter().zip(&planned.plan.assignments).zip(&planned.membind);
    for ((&rank, assignment), &membind) in ranks {
        let Assignment { gpus, distance, numa, cores, .. } = assignment;
        let membind: &str = membind.into();
        let group = groups.entry((gpus, distance, numa, cores, membind)).or_default();
        group.membind = membind;
        group.numbers.push(rank);
        group.assignments.push(assignment);
    }
    let mut groups: Vec<AlikeRanks> = groups.into_values().collect();
    groups.sort_by_key(|group| group.numbers[0]);

    let nic = if planned.node.nics.is_empty() { "" } else { "NIC" };
    let mut head = titles(["Ranks", "GPU", "CPUs", "Cores per rank", "NUMA", "Near GPU", nic]);
    let mut rows: Vec<_> = groups.iter().map(|group| group.row(&planned.node)).collect();
    if planned.membind.iter().any(|&membind| membind != Membind::None) {
        const AFTER_NUMA: usize = 5;
        head.insert(AFTER_NUMA, "Memory".into());
        rows.iter_mut()
            .zip(&groups)
            .for_each(|(row, group)| row.insert(AFTER_NUMA, group.membind.into()));
    }
    rows.insert(0, head);
    columns(&rows)
}

impl AlikeRanks<'_> {
    fn row(&self, node: &Node) -> Vec<String> {
        let first = self.assignments[0];
        let gpus: IdSet = first.gpus.iter().map(|gpu| gpu.0).collect();
        let cpus = CpuSet::union(self.assignments.iter().map(|assignment| &assignment.cpus));
        let mut nics = BTreeSet::new();
        self.assignments.iter().for_each(|assignment| nics.extend(&assignment.nics));
        let nics: Vec<&str> =
            nics.into_iter().map(|nic: usize| node.nics[nic].name.as_str()).collect();
        vec![
            brief(&self.numbers.iter().copied().collect()),
            if gpus.is_empty() { "none".into() } else { gpus.to_string() },
            brief(&cpus),
            known(std::num::NonZero::new(first.cores)),
            known(first.numa),
            nearness(first.distance).into(),
            nics.join(","),
        ]
    }
}

fn nearness(distance: Distance) -> &'static str {
    match distance {
        Distance::Near => "yes",
        Distance::Numa => "same NUMA node",
        Distance::Socket => "same socket",
        Distance::Unknown => "N/A",
        Distance::Far => "no",
    }
}
