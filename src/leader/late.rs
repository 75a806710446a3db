//! Planning for a late rank. It is its own leader, within the place that was kept for it.

use crate::node::{GpuIndex, Node};
use crate::options::{MpsChoice, OptionGroup};
use crate::plan::{Bind, Neighbours, Policy, RankResources, plan};
use crate::protocol::{PlacedGpu, RankPlacement, RankRequest, Reservation};

impl Reservation {
    /// Gives it to a rank, unless that has come with other options than the plan was made for.
    pub fn give_to(mut self, request: &mut RankRequest) {
        if self.settings.disagreement(&request.settings).is_some() {
            return;
        }
        // It is of another component than was expected, so only the job's sidecars are of use to it.
        if !self.settings.has_shape_of(&request.settings) {
            self.placement = None;
        }
        if self.namespace != request.namespace && !self.sidecars.is_empty() {
            self.sidecars.clear();
            request.warnings.push(
                "this late rank is in a PID namespace of its own, so it cannot share the job's MPS \
                 daemon or sampler; put gpurun before the container command"
                    .into(),
            );
        }
        if self.uses_mps() && request.settings.mps == MpsChoice::Auto {
            request.settings.mps = MpsChoice::On;
        }
        request.reservation = Some(Box::new(self));
    }

    fn uses_mps(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.mps.is_some())
    }

    /// Narrows the late rank's own plan to its place, as far as the rank can really use that.
    pub fn steer(
        &self,
        node: &Node,
        others: &Neighbours,
        rank: &mut RankResources,
        policy: &mut Policy,
    ) {
        policy.allocated = false;
        let Some(kept) = &self.placement else { return };
        let is_kept = |index: &GpuIndex| {
            let key = node.gpu(*index).key();
            kept.gpus.iter().any(|gpu| gpu.key() == key && (key.is_some() || gpu.index == *index))
        };
        let gpus: Vec<GpuIndex> = rank.gpus.iter().copied().filter(is_kept).collect();
        policy.shares_server |= self.uses_mps();
        let on_kept = Policy { only: Some(gpus), cpu_fallback: false, ..policy.clone() };
        if plan(node, std::slice::from_ref(rank), &on_kept, others).is_ok() {
            policy.only = on_kept.only;
        }
        let cpus = match policy.bind {
            Bind::Deal => kept.cpus.clone(),
            Bind::Narrow => kept.cpus.intersection(&rank.cpus),
            Bind::Mapped | Bind::None => return,
        };
        if !cpus.is_empty() {
            rank.cpus = cpus;
        }
    }

    /// Corrects what a plan for one rank cannot know: how many share its GPU and its CPU quota.
    pub fn complete(&self, placement: &mut RankPlacement) {
        let Some(kept) = &self.placement else { return };
        placement.threads = placement.threads.min(kept.threads);
        if kept.gpus.iter().map(PlacedGpu::key).eq(placement.gpus.iter().map(PlacedGpu::key)) {
            placement.sharers = kept.sharers;
        }
    }
}
