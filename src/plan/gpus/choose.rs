//! The steps of choosing GPUs, in order.

use super::classes::{self, Class};
use super::cost::RuleOrder;
use super::judge::Judge;
use super::kinds::RankKinds;
use super::linked::LinkTable;
use super::problem::Problem;
use super::search::{self, Search};
use super::spread::{self, FLOW_BUDGET, Spread};
use crate::node::{GpuIndex, Node};
use crate::plan::capacity::GpuCapacity;
use crate::plan::cores::{Effort, Quotas, cores_of_ranks};
use crate::plan::distance::RankDistances;
use crate::plan::input::{Policy, Prefer};
use crate::plan::pool::Pool;

/// How many GPUs are tried as the start of a well-connected set.
const MAX_STARTS: usize = 16;

/// The GPUs of each rank, if the ranks get these numbers of cores.
pub fn choose(
    node: &Node,
    pool: &Pool,
    capacities: &[GpuCapacity],
    kinds: &RankKinds,
    policy: &Policy,
    widths: &[usize],
) -> Vec<Vec<GpuIndex>> {
    let prefer = if policy.packs { Prefer::Memory } else { policy.prefer };
    let (order, links) = (RuleOrder::new(prefer), LinkTable::of(node));
    let problem =
        Problem { pool, capacities, kinds: &kinds.0, widths, bind: policy.bind, order, links };
    let mut judge = Judge::new(&problem);
    let spread = best_connected(&problem, &judge.classes);
    let gpus = deal(&problem, &judge.classes, &spread);

    if !search::is_affordable(&problem) {
        return gpus;
    }
    let needs_agree = problem.kinds.windows(2).all(|pair| pair[0].need == pair[1].need);
    let is_exact =
        needs_agree && !problem.has_several_per_rank() && judge.penalty(&gpus) == spread.estimate;
    if is_exact {
        return gpus;
    }
    let mut search = Search::new(judge, gpus);
    if policy.bind.chooses_cores() && pool.masks.iter().any(|mask| mask.overlaps) {
        // The estimate knows nothing of overlaps, so let the GPUs follow the cores that the ranks really get.
        let without_gpus = vec![Vec::new(); widths.len()];
        search.consider(&following_cores(&problem, &without_gpus));
        search.consider(&following_cores(&problem, &search.gpus));
    }
    search.finish()
}

fn following_cores(problem: &Problem, gpus: &[Vec<GpuIndex>]) -> Vec<Vec<GpuIndex>> {
    let distances = RankDistances::new(problem.pool.distances, gpus);
    let cores = cores_of_ranks(
        &Quotas::new(problem.pool, &distances, problem.widths, Effort::Trial),
        false,
    );
    let classes = classes::by_cores(problem, cores);
    let by_index: Vec<usize> = (0..problem.capacities.len()).collect();
    deal(problem, &classes, &spread::solve(problem, &classes, false, &by_index, FLOW_BUDGET / 4))
}

/// The spread with the last tie-break that leaves the job on the best-connected GPUs.
fn best_connected(problem: &Problem, classes: &[Class]) -> Spread {
    let Problem { pool, capacities, links, widths, .. } = problem;
    let mut widths = problem.kinds.iter().flat_map(|kind| &kind.ranks).map(|&rank| widths[rank]);
    let is_one_width = widths.next().is_some_and(|first| widths.all(|width| width == first));
    let is_one_pool = pool.masks.len() == 1 && is_one_width && !problem.has_several_per_rank();
    let solve = |preference: &[usize], budget| {
        spread::solve(problem, classes, is_one_pool, preference, budget)
    };

    let usable: Vec<usize> =
        (0..capacities.len()).filter(|&gpu| capacities[gpu].obstacle.is_none()).collect();
    let used = |spread: &Spread| -> Vec<GpuIndex> {
        usable.iter().copied().filter(|&gpu| spread.loads[gpu].ranks > 0).map(GpuIndex).collect()
    };
    let mut best = solve(&(0..capacities.len()).collect::<Vec<_>>(), FLOW_BUDGET);
    let count = used(&best).len();
    if count < 2 || count == usable.len() || !links.tells_apart(&usable) {
        return best;
    }
    // Each try must be as thorough as the first, so a large job gets fewer.
    let size: usize = classes.iter().map(|class| class.kind.usable.len()).sum();
    let starts = MAX_STARTS.min(FLOW_BUDGET / (1000 * size));
    for &start in usable.iter().take(starts) {
        let (mut chain, mut preference) = (vec![start], vec![0; capacities.len()]);
        let others = usable.iter().copied().filter(|&gpu| gpu != start).collect();
        links.grow(&mut chain, others, usable.len(), count);
        chain.into_iter().enumerate().for_each(|(place, gpu)| preference[gpu] = place);
        let attempt = solve(&preference, FLOW_BUDGET / starts);
        if links.within(&used(&attempt)).total() > links.within(&used(&best)).total() {
            best = attempt;
        }
    }
    best
}

/// Gives each class's units to its ranks, so that consecutive ranks are together.
fn deal(problem: &Problem, classes: &[Class], spread: &Spread) -> Vec<Vec<GpuIndex>> {
    let mut gpus = vec![Vec::new(); problem.widths.len()];
    for (class, share) in classes.iter().zip(&spread.units) {
        let mut units: Vec<(usize, usize)> = class
            .kind
            .usable
            .iter()
            .copied()
            .zip(share.iter().copied())
            .filter(|&(_, units)| units > 0)
            .collect();
        if class.takes_turns() {
            units.sort_by_key(|&(gpu, _)| problem.pool.distances.home_of[gpu]);
        }
        let sets = if class.kind.each > 1 {
            problem.links.bundle(units, class.kind.each)
        } else {
            units
                .into_iter()
                .flat_map(|(gpu, units)| std::iter::repeat_n(vec![GpuIndex(gpu)], units))
                .collect()
        };
        class.ranks.iter().zip(sets).for_each(|(&rank, set)| gpus[rank] = set);
    }
    gpus
}
