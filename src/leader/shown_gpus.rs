//! `--expose`: which GPUs a rank sees, and in what order.

use super::admission::Admitted;
use super::gpu_order::expose_of;
use crate::fault::Fault;
use crate::gpu::nvidia::mps::{self, MpsSource};
use crate::gpu::stack;
use crate::node::GpuIndex;
use crate::options::Expose;
use crate::plan::Plan;
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;

/// Lists the GPUs for each rank of one plan.
pub struct ShownGpus<'a> {
    job: &'a Job,
    admitted: &'a Admitted,
    /// See [`in_rank_order`].
    in_rank_order: Vec<GpuIndex>,
}

impl<'a> ShownGpus<'a> {
    /// `requests` are in the order of the plan's assignments.
    pub fn new(job: &'a Job, admitted: &'a Admitted, requests: &[RankRequest]) -> ShownGpus<'a> {
        ShownGpus { job, admitted, in_rank_order: in_rank_order(&admitted.plan, requests) }
    }

    /// The GPUs that the rank at `place` in the plan is to see, in order.
    pub fn of(
        &self,
        place: usize,
        request: &RankRequest,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<GpuIndex>, Fault> {
        let (node, own) =
            (&self.admitted.node_view.node, &self.admitted.plan.assignments[place].gpus);
        let expose = expose_of(self.job, request);
        if expose == Expose::Own || own.is_empty() {
            return Ok(own.clone());
        }
        let vendor = node.gpu(own[0]).vendor;
        if expose == Expose::First && !stack(vendor).can_reorder() {
            return Err(Fault::usage(format!(
                "--expose first: {} cannot change the order of the GPUs; use --expose all, and GPURUN_DEVICE in the program",
                vendor.mask_variable()
            )));
        }
        let is_slice = |gpu: &GpuIndex| node.gpu(*gpu).slice.is_some();
        if own.iter().any(is_slice) {
            if request.settings.expose.is_some() || request.local_rank > 0 {
                let warning = "a rank on a MIG slice sees only its own, as CUDA would hide the rest; use GPURUN_DEVICE";
                warnings.push(warning.into());
            }
            return Ok(own.clone());
        }
        let mut allowed = self.admitted.ranks[place].gpus.clone();
        if self.admitted.mps == MpsSource::Own {
            warnings.extend(mps::keep_servable(node, own, &mut allowed));
        }
        allowed.retain(|gpu| !is_slice(gpu));
        Ok(match expose {
            Expose::Own => own.clone(),
            Expose::All => allowed,
            Expose::First => followed_by(own, &allowed),
            Expose::LocalRank => self.by_local_rank(request, own[0], &allowed, warnings),
        })
    }

    /// A warning if a mask that cannot reorder has moved a rank's GPU from its place in `shown`.
    pub fn about_order(
        &self,
        request: &RankRequest,
        shown: &[GpuIndex],
        placement: &RankPlacement,
    ) -> Option<String> {
        let place = shown
            .iter()
            .position(|&gpu| Some(gpu) == placement.gpus.first().map(|gpu| gpu.index))?;
        (expose_of(self.job, request) == Expose::LocalRank && placement.device() != place as i32 && !request.in_program).then(|| {
            format!(
                "{} cannot put each rank's GPU at the number of its local rank; use GPURUN_DEVICE in the program",
                placement.exposure.vendor.mask_variable()
            )
        })
    }

    /// If each rank has a GPU of its own, this is the same list for all of them.
    fn by_local_rank(
        &self,
        request: &RankRequest,
        own: GpuIndex,
        allowed: &[GpuIndex],
        warnings: &mut Vec<String>,
    ) -> Vec<GpuIndex> {
        let kept_mask = request.reservation.as_ref().and_then(|kept| kept.placement.as_ref());
        let kept_mask = kept_mask.map_or(&[][..], |placement| &placement.exposure.shown);
        let mut used = followed_by(kept_mask, &self.in_rank_order);
        used.retain(|gpu| allowed.contains(gpu));

        // Ranks that share a GPU or have none leave entries, which unused GPUs fill.
        let mut shown = followed_by(&used, allowed);
        shown.truncate(used.len().max(self.job.identity.local_size));
        let sees_only_some = self.in_rank_order.iter().any(|gpu| !allowed.contains(gpu));
        if request.local_rank >= shown.len() && self.job.identity.is_task() && sees_only_some {
            warnings.push(
                "srun shows each task only its own GPUs, so set_device(LOCAL_RANK) would fail; \
                 give srun --gpu-bind=none"
                    .into(),
            );
        } else if request.local_rank >= shown.len() {
            warnings.push(
                "there are more local ranks than GPUs that a rank can see, so set_device(LOCAL_RANK) would fail; \
                 use GPURUN_DEVICE in the program, or the local rank modulo the number of GPUs"
                    .into(),
            );
        }
        if let Some(entry) = shown.iter().position(|&gpu| gpu == own) {
            let wanted = request.local_rank % shown.len();
            shown.swap(entry, wanted);
        }
        shown
    }
}

/// The plan's GPUs: the first of each rank, by local rank, and then the ranks' further ones.
fn in_rank_order(plan: &Plan, requests: &[RankRequest]) -> Vec<GpuIndex> {
    let mut ranks: Vec<_> = requests.iter().zip(&plan.assignments).collect();
    ranks.sort_by_key(|(request, _)| request.local_rank);
    let lists = ranks.iter().map(|(_, assignment)| &assignment.gpus);
    let firsts: Vec<GpuIndex> = lists.clone().filter_map(|gpus| gpus.first().copied()).collect();
    followed_by(&firsts, &lists.flatten().copied().collect::<Vec<_>>())
}

/// Two lists in one, with each GPU only where it first appears.
fn followed_by(first: &[GpuIndex], rest: &[GpuIndex]) -> Vec<GpuIndex> {
    let mut seen = std::collections::HashSet::new();
    first.iter().chain(rest).copied().filter(|&gpu| seen.insert(gpu)).collect()
}
