//! Planning for ranks that have not arrived in time, so that a late one still has a place.

use std::collections::HashMap;

use crate::gpu::mask::{self, Mask};
use crate::node::GpuIndex;
use crate::plan::{Assignment, RankResources};
use crate::protocol::RankRequest;
use crate::site::Job;
use crate::sys::affinity;

/// A likely request for each absent rank. There is none if the launcher deals out the GPUs itself,
/// since then nothing is known of theirs.
pub fn placeholders(
    job: &Job,
    own: &RankRequest,
    present: &[RankRequest],
    absent: &[usize],
) -> Vec<RankRequest> {
    let is_alike = |other: &RankRequest| {
        (&other.view, &other.mask, &other.other_masks) == (&own.view, &own.mask, &own.other_masks)
    };
    if absent.is_empty() || job.shape.gpus_per_task.is_some() || !present.iter().all(is_alike) {
        return Vec::new();
    }
    let model = model(own, present);
    // The launcher has usually started the rank's process already, and bound it.
    let processes = job.identity.local_processes();
    let placeholder = |&local_rank: &usize| {
        let process = processes.get(&local_rank);
        let cpus = process.and_then(|process| affinity::cpus_of(process.id.pid).ok());
        let mut request = RankRequest {
            local_rank,
            is_absent: true,
            cpus: cpus.unwrap_or(own.cpus.clone()),
            ..model.clone()
        };
        let theirs =
            Mask::of(&process.and_then(|process| process.environment()).unwrap_or_default());
        let mut mask = own.mask();
        for name in mask::MASKS.into_iter().filter(|name| theirs.get(name).is_some()) {
            mask.set(name, theirs.get(name));
        }
        request.set_mask(mask);
        request
    };
    absent.iter().map(placeholder).collect()
}

/// The rank that absent ones are taken to be like: one that may want a GPU, if there is one.
pub fn model<'a>(own: &'a RankRequest, present: &'a [RankRequest]) -> &'a RankRequest {
    std::iter::once(own).chain(present).find(|request| request.settings.wants_gpus()).unwrap_or(own)
}

/// Swaps assignments so that the ranks that are here are spread evenly too. The others may never come.
pub fn favour_present(
    assignments: &mut [Assignment],
    ranks: &[RankResources],
    requests: &[RankRequest],
) {
    let (absent, present): (Vec<usize>, Vec<usize>) =
        (0..requests.len()).partition(|&i| requests[i].is_absent);
    if absent.is_empty() {
        return;
    }
    let mut loads: HashMap<Vec<GpuIndex>, usize> = HashMap::new();
    present.iter().for_each(|&i| *loads.entry(assignments[i].gpus.clone()).or_default() += 1);
    for &vacant in &absent {
        let load = |i: usize| loads.get(&assignments[i].gpus).copied().unwrap_or(0);
        if loads.values().all(|&other| other <= load(vacant) + 1) {
            continue;
        }
        let movable = present.iter().copied().filter(|&i| ranks[i] == ranks[vacant]);
        let crowded = movable.max_by_key(|&i| load(i)).filter(|&i| load(i) > load(vacant) + 1);
        if let Some(crowded) = crowded {
            *loads.entry(assignments[crowded].gpus.clone()).or_default() -= 1;
            *loads.entry(assignments[vacant].gpus.clone()).or_default() += 1;
            assignments.swap(crowded, vacant);
        }
    }
}
