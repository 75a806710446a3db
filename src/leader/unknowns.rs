//! Options that need a figure which the node's driver does not give.

use crate::node::{Gpu, Node};
use crate::options::Settings;
use crate::plan::Prefer;
use crate::protocol::RankRequest;
use crate::sys::IdSet;
use crate::units::listed;

/// Adds to the node's warnings what those options will do instead. Without free memory, claims are
/// counted against the total.
pub fn allow_for(node: &mut Node, requests: &[RankRequest]) {
    let is_asked =
        |test: fn(&Settings) -> bool| requests.iter().any(|request| test(&request.settings));
    let has_sizes = node.gpus.iter().all(|gpu| gpu.total.is_some());
    let has_need = is_asked(|settings| settings.gpu_mem.is_some());
    let for_memory = [
        (has_need && has_sizes, "--gpu-mem counts only what gpurun's jobs have claimed"),
        (has_need && !has_sizes, "--gpu-mem cannot be checked"),
        (
            is_asked(|settings| settings.exclusive_gpu),
            "--exclusive-gpu knows only of gpurun's jobs",
        ),
        (
            is_asked(|settings| settings.prefer == Prefer::Memory),
            "--prefer memory cannot follow it",
        ),
    ];
    let for_load = [
        (is_asked(|settings| settings.max_busy.is_some()), "--max-busy lets the job start"),
        (is_asked(|settings| settings.prefer == Prefer::Idle), "--prefer idle cannot follow it"),
    ];
    warn(node, "free memory", |gpu| gpu.free.is_none(), &for_memory);
    warn(node, "load", |gpu| gpu.busy.is_none(), &for_load);
    if has_need {
        node.gpus.iter_mut().for_each(|gpu| gpu.free = gpu.free.or(gpu.total));
    }
}

/// Each of the `outcomes` comes with whether it applies to the job.
fn warn(node: &mut Node, figure: &str, lacks: fn(&Gpu) -> bool, outcomes: &[(bool, &str)]) {
    let gpus: IdSet =
        node.gpu_indices().filter(|&gpu| lacks(node.gpu(gpu))).map(|gpu| gpu.0).collect();
    for (_, outcome) in outcomes.iter().filter(|(applies, _)| *applies && !gpus.is_empty()) {
        node.warnings
            .push(format!("the {figure} of {} is unknown, so {outcome}", listed("GPU", &gpus)));
    }
}
