//! `--expose local-rank` on GPUs whose order no mask can change.

use crate::gpu::{DeviceView, stack};
use crate::options::Expose;
use crate::plan::{Assignment, RankResources};
use crate::protocol::RankRequest;
use crate::site::Job;

/// A rank's `--expose`, or its default.
pub fn expose_of(job: &Job, request: &RankRequest) -> Expose {
    let device_is_local_rank = request.settings.torch
        || job.identity.launcher.is_some_and(|launcher| launcher.device_is_local_rank);
    let default =
        if device_is_local_rank && !request.in_program { Expose::LocalRank } else { Expose::Own };
    request.settings.expose.unwrap_or(default)
}

/// Where a mask cannot reorder, local rank R can have its GPU at entry R only if the ranks have
/// their GPUs in order. This swaps the assignments of ranks that are alike to make it so.
pub fn follow_gpu_order(
    job: &Job,
    view: DeviceView,
    assignments: &mut [Assignment],
    ranks: &[RankResources],
    requests: &[RankRequest],
) {
    if stack(view.vendor).can_reorder() || expose_of(job, &requests[0]) != Expose::LocalRank {
        return;
    }
    let mut start = 0;
    for alike in ranks.chunk_by(|a, b| a == b) {
        assignments[start..start + alike.len()]
            .sort_by_key(|assignment| assignment.gpus.first().copied());
        start += alike.len();
    }
}
