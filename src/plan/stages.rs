//! The planner's stages, in order.

use super::error::PlanError;
use super::input::{MAX_RANKS, Neighbours, Policy, RankResources};
use super::output::Plan;
use super::pool::Pool;
use super::{capacity, choose, cores, explain, nics};
use crate::node::Node;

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
    let capacities = capacity::of_node(node, ranks, policy, neighbours);
    let pool = Pool::new(node, ranks, policy, neighbours);
    let gpus = choose::gpus(node, ranks, policy, &capacities, &pool)?;
    let mut assigned = cores::assign(&pool, gpus, policy);
    nics::assign(node, &policy.excluded_nics, &mut assigned.assignments);
    let (verdicts, concerns) = explain::review(policy, &capacities, &pool, &assigned);
    Ok(Plan { assignments: assigned.assignments, verdicts, concerns })
}
