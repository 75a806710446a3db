//! A plan as a table that fits a screen, and as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub use super::text::brief;
use super::text::{columns, known, titles};
use crate::leader::Planned;
use crate::node::{CpuSet, GpuIndex};
use crate::plan::{Assignment, Distance};
use crate::sys::IdSet;
use crate::units::counted;

/// `40 ranks on 2 GPUs of n1`.
pub fn headline(planned: &Planned) -> String {
    let used = planned.node.gpu_indices().filter(|&gpu| planned.plan.load(gpu) > 0).count();
    let place = planned.node.name.as_ref().map_or(String::new(), |name| format!(" of {name}"));
    format!(
        "{} on {}{place}",
        counted(planned.plan.assignments.len(), "rank"),
        counted(used, "GPU")
    )
}

pub fn table(planned: &Planned) -> String {
    let (node, plan) = (&planned.node, &planned.plan);
    let mut groups: BTreeMap<_, Vec<(usize, &Assignment)>> = BTreeMap::new();
    for (&rank, assignment) in planned.local_ranks.iter().zip(&plan.assignments) {
        groups
            .entry((&assignment.gpus, assignment.distance, assignment.numa, assignment.cores))
            .or_default()
            .push((rank, assignment));
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| members[0].0);

    let mut rows = vec![titles([
        "Ranks",
        "GPU",
        "CPUs",
        "Cores each",
        "NUMA",
        "Near",
        if node.nics.is_empty() { "" } else { "NIC" },
    ])];
    for ((gpus, distance, numa, cores), members) in groups {
        let nics: IdSet = members.iter().filter_map(|(_, assignment)| assignment.nic).collect();
        rows.push(vec![
            brief(&members.iter().map(|(rank, _)| *rank).collect()),
            if gpus.is_empty() {
                "none".into()
            } else {
                IdSet::from_iter(gpus.iter().map(|gpu| gpu.0)).to_string()
            },
            brief(&CpuSet::union(members.iter().map(|(_, assignment)| &assignment.cpus))),
            known((cores > 0).then_some(cores)),
            known(numa),
            nearness(distance).into(),
            nics.iter()
                .map(|nic| node.nics[nic as usize].name.as_str())
                .collect::<Vec<_>>()
                .join(","),
        ]);
    }

    let mut gpus = vec![titles(["GPU", "Ranks", "Free", "Why"])];

    for (index, verdict) in node.gpu_indices().zip(&plan.verdicts) {
        let ranks = plan.load(index);
        gpus.push(vec![
            index.to_string(),
            ranks.to_string(),
            known(node.gpu(index).free),
            verdict.to_string(),
        ]);
    }
    let gpus = if node.gpus.is_empty() { String::new() } else { format!("\n{}", columns(&gpus)) };
    let most = plan.most_on_one_gpu();
    let sharing = if most > 1 && !planned.mps {
        format!("\nUp to {most} ranks time-share a GPU; --mps lets their kernels run together.\n")
    } else {
        String::new()
    };
    format!("{}\n\n{}{gpus}{sharing}", headline(planned), columns(&rows))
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

pub fn json(planned: &Planned) -> Value {
    let node = &planned.node;
    let rank = |(local_rank, assignment): (&usize, &Assignment)| {
        json!({
            "local_rank": local_rank, "gpus": assignment.gpus, "cpus": (!assignment.cpus.is_empty()).then_some(&assignment.cpus),
            "numa": assignment.numa, "cores": assignment.cores, "distance": assignment.distance, "nic": assignment.nic.map(|nic| &node.nics[nic].name),
        })
    };
    let gpu = |(index, verdict): (usize, String)| {
        let ranks = planned.plan.load(GpuIndex(index));
        json!({"index": index, "uuid": node.gpus[index].uuid, "ranks": ranks, "why": verdict})
    };
    json!({
        "format": 1,
        "node": node.name,
        "mps": planned.mps,
        "ranks": planned.local_ranks.iter().zip(&planned.plan.assignments).map(rank).collect::<Vec<_>>(),
        "gpus": planned.plan.verdicts.iter().map(ToString::to_string).enumerate().map(gpu).collect::<Vec<_>>(),
        "warnings": planned.warnings,
    })
}
