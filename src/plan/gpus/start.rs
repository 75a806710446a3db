//! A greedy spread of one batch, for the flow to start from. For most jobs it is the best already.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::classes::Class;
use super::cost::Rule;
use super::prices::{Spreader, Tally};

impl Spreader<'_> {
    /// First each class fills the GPUs next to it up to the average load. What is left then goes
    /// wherever it costs least. Classes with the fewest GPUs to choose from go first.
    pub fn start(&self, batch: &[Class], mut tally: Tally) -> Vec<Vec<usize>> {
        let mut shares: Vec<Vec<usize>> =
            batch.iter().map(|class| vec![0; class.kind.usable.len()]).collect();
        let mut order: Vec<usize> = (0..batch.len()).collect();
        order.sort_by_key(|&class| batch[class].kind.usable.len());
        if batch.len() > 1 {
            let open = self
                .problem
                .capacities
                .iter()
                .filter(|capacity| capacity.obstacle.is_none())
                .count();
            let units: usize = batch.iter().map(|class| class.ranks.len() * class.kind.each).sum();
            let average = (units + tally.at_home.iter().sum::<usize>()) / open;
            for &class in order.iter().filter(|&&class| batch[class].kind.component.is_none()) {
                self.fill_near(&batch[class], &mut shares[class], &mut tally, average);
            }
        }
        order
            .into_iter()
            .for_each(|class| self.fill(&batch[class], &mut shares[class], &mut tally));
        shares
    }

    fn fill_near(&self, class: &Class, share: &mut [usize], tally: &mut Tally, ceiling: usize) {
        let mut left = class.ranks.len() * class.kind.each;
        for (&gpu, units) in class.kind.usable.iter().zip(share) {
            let count =
                left.min(class.ranks.len()).min(ceiling.saturating_sub(tally.loads[gpu].ranks));
            let (load, need) = (tally.loads[gpu].with(count, class.kind.need), class.kind.need);
            if count > 0
                && self.problem.capacities[gpu].misfit(load, need) == 0
                && class.supply(self.problem, self.home_of(gpu)).total(count) == 0
            {
                *units = count;
                left -= count;
                tally.add(self.problem, class, gpu, count);
            }
        }
    }

    fn fill(&self, class: &Class, share: &mut [usize], tally: &mut Tally) {
        let (usable, order) = (&class.kind.usable, &self.problem.order);
        let mut left = class.ranks.len() * class.kind.each - share.iter().sum::<usize>();
        if left == 0 {
            return;
        }
        let mut at_home = self.by_home(class, share);
        let price = |tally: &Tally, at_home: &[usize], option: usize| {
            let (gpu, home) = (usable[option], self.home_of(usable[option]));
            let near = self.own_supply(class, home).nth(at_home[home] + 1)
                + self.shared_supply(home).nth(tally.at_home[home] + 1);
            let in_component =
                class.kind.component.map_or(0, |component| tally.of_component[component][gpu] + 1);
            self.nth_on_gpu(class, gpu, tally.loads[gpu], 1)
                + order.cost(Rule::Near, near)
                + order.cost(Rule::EvenComponents, in_component as i64)
        };
        let mut open: Vec<usize> =
            (0..usable.len()).filter(|&option| share[option] < class.ranks.len()).collect();
        // A few units are not worth pricing hundreds of GPUs. The least loaded and the near ones will do to start from.
        let enough = 16 + left;
        if open.len() > 2 * enough {
            let crowding = |&option: &usize| {
                let (gpu, need) = (usable[option], class.kind.need);
                let load = tally.loads[gpu].with(1, need);
                (self.problem.capacities[gpu].is_tight(load), load.ranks, option)
            };
            let last = *open.clone().select_nth_unstable_by_key(enough, crowding).1;
            open.retain(|option| {
                crowding(option) <= crowding(&last) || class.reaches(self.problem, usable[*option])
            });
        }
        let mut offers: BinaryHeap<_> = open
            .into_iter()
            .map(|option| Reverse((price(tally, &at_home, option), option)))
            .collect();
        while left > 0
            && let Some(Reverse((offered, option))) = offers.pop()
        {
            // Another GPU of the same home may have made this one dearer since.
            if price(tally, &at_home, option) == offered {
                let stride = (left / (4 * usable.len())).max(1);
                let count = stride.min(class.ranks.len() - share[option]);
                share[option] += count;
                at_home[self.home_of(usable[option])] += count;
                tally.add(self.problem, class, usable[option], count);
                left -= count;
            }
            if share[option] < class.ranks.len() {
                offers.push(Reverse((price(tally, &at_home, option), option)));
            }
        }
    }
}
