//! The true cost of a choice of GPUs.

use super::classes::{self, Class};
use super::cost::{Cost, Rule};
use super::kinds::RankKind;
use super::problem::Problem;
use crate::node::GpuIndex;
use crate::plan::capacity::JobLoad;
use crate::plan::cores::{Effort, Quotas};
use crate::plan::distance::{Distance, RankDistances};

/// Finding the cores takes about this much work besides what the flow counts.
const QUOTAS_OVERHEAD: usize = 100;

pub struct Judge<'a> {
    pub problem: &'a Problem<'a>,
    pub classes: Vec<Class<'a>>,
    /// How many steps its judgements have taken.
    pub work: usize,
}

impl<'a> Judge<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Judge<'a> {
        Judge { problem, classes: classes::by_masks(problem), work: 0 }
    }

    pub fn cost(&mut self, gpus: &[Vec<GpuIndex>]) -> Cost {
        let penalty = self.penalty(gpus);
        self.without_cores(gpus) + self.problem.order.cost(Rule::Near, penalty)
    }

    /// The cost, if it is less than `best`. The cores are looked at only if they could decide that.
    pub fn cost_below(&mut self, gpus: &[Vec<GpuIndex>], best: Cost) -> Option<Cost> {
        let bound = self.without_cores(gpus);
        if bound >= best {
            return None;
        }
        Some(bound + self.problem.order.cost(Rule::Near, self.penalty(gpus)))
            .filter(|&cost| cost < best)
    }

    fn without_cores(&mut self, gpus: &[Vec<GpuIndex>]) -> Cost {
        let Problem { order, links, capacities, kinds, .. } = self.problem;
        let mut loads = vec![JobLoad::default(); capacities.len()];
        let mut of_component = vec![0; self.problem.components() * capacities.len()];
        let mut cost = Cost::default();
        for kind in *kinds {
            for set in kind.ranks.iter().map(|&rank| &gpus[rank]) {
                for gpu in set {
                    loads[gpu.0] = loads[gpu.0].with(1, kind.need);
                    cost = cost + self.problem.last_rank(gpu.0, loads[gpu.0], kind.need);
                    if let Some(component) = kind.component {
                        let ranks = &mut of_component[component * capacities.len() + gpu.0];
                        *ranks += 1;
                        cost = cost + order.cost(Rule::EvenComponents, *ranks);
                    }
                }
                if set.len() > 1 {
                    let sum = links.within(set);
                    cost = cost
                        + order.cost(Rule::RankFabric, -sum.fabric)
                        + order.cost(Rule::RankPcie, -sum.pcie);
                }
            }
        }
        let used: Vec<GpuIndex> =
            (0..loads.len()).filter(|&gpu| loads[gpu].ranks > 0).map(GpuIndex).collect();
        self.work +=
            least_work(kinds) + (of_component.len() + loads.len() + used.len().pow(2)) / 16;
        cost + order.cost(Rule::JobLinks, -links.within(&used).total())
    }

    /// The distances of the ranks' cores, added up.
    pub fn penalty(&mut self, gpus: &[Vec<GpuIndex>]) -> i64 {
        let Problem { pool, widths, bind, .. } = *self.problem;
        let mut penalty = 0;
        for class in
            self.classes.iter().filter(|class| class.kind.each > 1 || !bind.chooses_cores())
        {
            let mut by_home = vec![None; pool.distances.from_home.len()];
            for gpu in class.ranks.iter().flat_map(|&rank| &gpus[rank]) {
                let home = pool.distances.home_of[gpu.0];
                penalty +=
                    *by_home[home].get_or_insert_with(|| class.supply(self.problem, home).nth(1));
            }
        }
        if !bind.chooses_cores() {
            return penalty;
        }
        let distances = RankDistances::new(pool.distances, gpus);
        let quotas = Quotas::new(pool, &distances, widths, Effort::Trial);
        self.work += QUOTAS_OVERHEAD + quotas.work;
        // Ranks without a GPU are at an unknown distance wherever they are.
        let without_gpu: usize = gpus
            .iter()
            .zip(widths)
            .filter(|(gpus, _)| gpus.is_empty())
            .map(|(_, width)| width)
            .sum();
        penalty + quotas.penalty() - Distance::Unknown.penalty() * without_gpu as i64
    }
}

/// The steps that any one judgement of these ranks takes.
pub fn least_work(kinds: &[RankKind]) -> usize {
    4 + kinds
        .iter()
        .map(|kind| kind.ranks.len() * kind.each * kind.each.div_ceil(16))
        .sum::<usize>()
}
