//! The planner's stages, in order.

use super::capacity::{self, GpuCapacity};
use super::cores::{self, widths};
use super::distance::{Distances, RankDistances};
use super::error::PlanError;
use super::gpus::{self, RankKinds};
use super::input::{MAX_RANKS, Neighbours, Policy, RankResources};
use super::nics;
use super::output::Plan;
use super::pool::Pool;
use super::review::{PlanReview, better_spare};
use crate::node::{GpuIndex, Node};

/// Plans one node. The same input always gives the same plan.
pub fn plan(
    node: &Node,
    ranks: &[RankResources],
    policy: &Policy,
    neighbours: &Neighbours,
) -> Result<Plan, PlanError> {
    if ranks.len() > MAX_RANKS {
        return Err(PlanError::TooManyRanks(ranks.len()));
    }
    let mut capacities = capacity::of_node(node, ranks, policy, neighbours);
    let kinds = RankKinds::new(node, ranks, policy, &mut capacities)?;
    let distances = Distances::of(node);
    let alone = Pool::new(node, &distances, ranks, policy, &neighbours.cpus)?;
    let asked = widths::asked(&alone, ranks, policy)?;
    let stages = Stages { node, ranks, policy, capacities: &capacities, kinds: &kinds, asked };

    let mut gpus = stages.gpus(&alone, &stages.asked);
    kinds.check_limits(&gpus, &capacities)?;
    let mut widths = stages.widths(&alone, &gpus, &stages.asked);
    let mut widths_alone = widths.clone();
    let among_others =
        if policy.bind.chooses_cores() { alone.among(&neighbours.cpus) } else { None };
    if let Some(pool) = &among_others {
        gpus = stages.gpus_among_others(pool, gpus, &widths);
        widths_alone = stages.widths(&alone, &gpus, &stages.asked);
        // The job keeps to the free cores, unless those are too few for it in any case.
        let on_free = stages.widths(pool, &gpus, &widths_alone);
        widths =
            on_free.into_iter().zip(&widths_alone).map(|(free, &alone)| free.min(alone)).collect();
    }

    let pool = among_others.as_ref().unwrap_or(&alone);
    let loads = kinds.loads(&gpus, capacities.len());
    let mut layout = cores::assign(pool, ranks, policy, gpus, &widths);
    nics::assign(node, &policy.excluded_nics, &mut layout.assignments);
    let review = PlanReview {
        node,
        ranks,
        policy,
        capacities: &capacities,
        kinds: &kinds,
        loads,
        pool,
        layout: &layout,
        widths_alone,
    };
    let (verdicts, concerns) = (review.verdicts(), review.concerns());
    Ok(Plan { assignments: layout.assignments, verdicts, concerns })
}

/// What is the same in each stage.
struct Stages<'a> {
    node: &'a Node,
    ranks: &'a [RankResources],
    policy: &'a Policy,
    capacities: &'a [GpuCapacity],
    kinds: &'a RankKinds,
    /// The cores that each rank asks for.
    asked: Vec<usize>,
}

impl Stages<'_> {
    fn gpus(&self, pool: &Pool, widths: &[usize]) -> Vec<Vec<GpuIndex>> {
        gpus::choose(self.node, pool, self.capacities, self.kinds, self.policy, widths)
    }

    /// Prefers GPUs whose cores other jobs have left free, unless a much better GPU is the price.
    /// `alone` and `widths` are what the job would get without those jobs.
    fn gpus_among_others(
        &self,
        pool: &Pool,
        alone: Vec<Vec<GpuIndex>>,
        widths: &[usize],
    ) -> Vec<Vec<GpuIndex>> {
        // Half of a rank's usual cores are enough for its GPU to count as having free ones.
        let enough: Vec<usize> =
            self.asked.iter().zip(widths).map(|(&asked, usual)| asked.max(usual / 2)).collect();
        let gpus = self.gpus(pool, &enough);
        let passes_over = |gpus: &[Vec<GpuIndex>]| {
            let loads = self.kinds.loads(gpus, self.capacities.len());
            better_spare(self.node, self.capacities, self.kinds, gpus, &loads).is_some()
        };
        let fits = self.kinds.check_limits(&gpus, self.capacities).is_ok();
        if fits && (!passes_over(&gpus) || passes_over(&alone)) { gpus } else { alone }
    }

    /// Each rank's number of cores. Where the pool has too few free ones to widen any, that is `otherwise`.
    fn widths(&self, pool: &Pool, gpus: &[Vec<GpuIndex>], otherwise: &[usize]) -> Vec<usize> {
        if !self.policy.bind.chooses_cores() {
            return otherwise.to_vec();
        }
        let distances = RankDistances::new(pool.distances, gpus);
        let mut widths = widths::grown(pool, &distances, self.ranks, &self.asked)
            .unwrap_or_else(|| otherwise.to_vec());
        widths::keep_private_cores(pool, &distances, self.ranks, &mut widths);
        widths
    }
}
