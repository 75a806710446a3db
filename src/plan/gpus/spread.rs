//! How many ranks of each class go on each GPU. Classes that need the same memory are one batch,
//! which gets a greedy start and then a least-cost flow.

use super::classes::Class;
use super::prices::{Spreader, Tally};
use super::problem::Problem;
use crate::plan::capacity::JobLoad;

/// How many edges the flows may look at, together.
pub const FLOW_BUDGET: usize = 6_000_000;

pub struct Spread {
    /// For each class, its units on each of its usable GPUs.
    pub units: Vec<Vec<usize>>,
    pub loads: Vec<JobLoad>,
    /// The least that the cores' distances can add up to.
    pub estimate: i64,
}

/// `is_one_pool` says that all classes have the same one mask and width, and one GPU per rank.
pub fn solve(
    problem: &Problem,
    classes: &[Class],
    is_one_pool: bool,
    preference: &[usize],
    budget: usize,
) -> Spread {
    let (gpus, homes) = (problem.capacities.len(), problem.pool.distances.from_home.len());
    let common = if is_one_pool { classes.first() } else { None };
    let common_supply =
        common.map(|class| (0..homes).map(|home| class.supply(problem, home)).collect());
    let spreader = Spreader { problem, preference, common_supply };
    let mut tally = Tally {
        loads: vec![JobLoad::default(); gpus],
        of_component: vec![vec![0; gpus]; problem.components()],
        at_home: vec![0; homes],
    };
    let mut units = Vec::new();
    for batch in classes.chunk_by(|a, b| a.kind.need == b.kind.need) {
        let mut shares = spreader.start(batch, tally.clone());
        spreader.improve(batch, &tally, &mut shares, budget * batch.len() / classes.len());
        for (class, share) in batch.iter().zip(&shares) {
            class
                .kind
                .usable
                .iter()
                .zip(share)
                .for_each(|(&gpu, &units)| tally.add(problem, class, gpu, units));
        }
        units.extend(shares);
    }
    let estimate = spreader.estimate(classes, &units, &tally);
    Spread { units, loads: tally.loads, estimate }
}
