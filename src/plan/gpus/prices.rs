//! What one more rank costs on a GPU, given those that are there.

use super::classes::{Class, CoreSupply};
use super::cost::{Cost, Rule};
use super::problem::Problem;
use crate::plan::capacity::JobLoad;

/// What is on the GPUs so far.
#[derive(Clone)]
pub struct Tally {
    pub loads: Vec<JobLoad>,
    /// Ranks by component and GPU.
    pub of_component: Vec<Vec<usize>>,
    /// Ranks by home.
    pub at_home: Vec<usize>,
}

pub struct Spreader<'a> {
    pub problem: &'a Problem<'a>,
    /// Each GPU's place in the last tie-break.
    pub preference: &'a [usize],
    /// Each home's cores, if all ranks draw on them alike. Otherwise each class counts its own.
    pub common_supply: Option<Vec<CoreSupply>>,
}

impl Tally {
    pub fn add(&mut self, problem: &Problem, class: &Class, gpu: usize, units: usize) {
        self.loads[gpu] = self.loads[gpu].with(units, class.kind.need);
        self.at_home[problem.pool.distances.home_of[gpu]] += units;
        if let Some(component) = class.kind.component {
            self.of_component[component][gpu] += units;
        }
    }
}

impl Spreader<'_> {
    pub fn home_of(&self, gpu: usize) -> usize {
        self.problem.pool.distances.home_of[gpu]
    }

    pub fn own_supply(&self, class: &Class, home: usize) -> CoreSupply {
        if self.common_supply.is_some() {
            CoreSupply::Same(0)
        } else {
            class.supply(self.problem, home)
        }
    }

    pub fn shared_supply(&self, home: usize) -> CoreSupply {
        self.common_supply.as_ref().map_or(CoreSupply::Same(0), |supply| supply[home])
    }

    pub fn nth_on_gpu(&self, class: &Class, gpu: usize, before: JobLoad, nth: usize) -> Cost {
        let need = class.kind.need;
        self.problem.last_rank(gpu, before.with(nth, need), need)
            + self.problem.order.cost(Rule::JobLinks, self.preference[gpu] as i64)
    }

    /// A class's units by home.
    pub fn by_home(&self, class: &Class, share: &[usize]) -> Vec<usize> {
        let mut units = vec![0; self.problem.pool.distances.from_home.len()];
        class
            .kind
            .usable
            .iter()
            .zip(share)
            .for_each(|(&gpu, count)| units[self.home_of(gpu)] += count);
        units
    }

    pub fn estimate(&self, classes: &[Class], units: &[Vec<usize>], tally: &Tally) -> i64 {
        let mut sum = tally
            .at_home
            .iter()
            .enumerate()
            .map(|(home, &ranks)| self.shared_supply(home).total(ranks))
            .sum();
        for (class, share) in classes.iter().zip(units) {
            for (home, ranks) in
                self.by_home(class, share).into_iter().enumerate().filter(|&(_, ranks)| ranks > 0)
            {
                sum += self.own_supply(class, home).total(ranks);
            }
        }
        sum
    }
}
