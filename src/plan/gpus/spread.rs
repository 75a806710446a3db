//! How many ranks of each class go on each GPU: a greedy start, and a least-cost flow from there.
//!
//! Classes that need the same memory are one batch, and one flow. Its units run from a class, by
//! way of the GPU's home and the class's component, to a GPU.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::classes::{Class, CoreSupply};
use super::cost::{Cost, Rule};
use super::problem::Problem;
use crate::plan::capacity::JobLoad;
use crate::plan::flow::{Network, Price};

/// How many edges the flows may look at, together.
pub const FLOW_BUDGET: usize = 6_000_000;

/// A flow is of no use unless it can look at each of its edges this often.
const LEAST_PASSES: usize = 30;

pub struct Spread {
    /// For each class, its units on each of its usable GPUs.
    pub units: Vec<Vec<usize>>,
    pub loads: Vec<JobLoad>,
    /// The least that the cores' distances can add up to.
    pub estimate: i64,
}

/// What is on the GPUs so far.
#[derive(Clone)]
struct Tally {
    loads: Vec<JobLoad>,
    /// Ranks by component and GPU.
    of_component: Vec<Vec<usize>>,
    /// Ranks by home.
    at_home: Vec<usize>,
}

struct Spreader<'a> {
    problem: &'a Problem<'a>,
    /// Each GPU's place in the last tie-break.
    preference: &'a [usize],
    /// Each home's cores, if all ranks draw on them alike. Otherwise each class counts its own.
    common_supply: Option<Vec<CoreSupply>>,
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
    let common = classes.first().filter(|_| is_one_pool);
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

impl Tally {
    fn add(&mut self, problem: &Problem, class: &Class, gpu: usize, units: usize) {
        self.loads[gpu] = self.loads[gpu].with(units, class.kind.need);
        self.at_home[problem.pool.distances.home_of[gpu]] += units;
        if let Some(component) = class.kind.component {
            self.of_component[component][gpu] += units;
        }
    }
}

impl Spreader<'_> {
    fn home_of(&self, gpu: usize) -> usize {
        self.problem.pool.distances.home_of[gpu]
    }

    fn own_supply(&self, class: &Class, home: usize) -> CoreSupply {
        if self.common_supply.is_some() {
            CoreSupply::Same(0)
        } else {
            class.supply(self.problem, home)
        }
    }

    fn shared_supply(&self, home: usize) -> CoreSupply {
        self.common_supply.as_ref().map_or(CoreSupply::Same(0), |supply| supply[home])
    }

    fn nth_on_gpu(&self, class: &Class, gpu: usize, before: JobLoad, nth: usize) -> Cost {
        let need = class.kind.need;
        self.problem.last_rank(gpu, before.with(nth, need), need)
            + self.problem.order.cost(Rule::JobLinks, self.preference[gpu] as i64)
    }

    /// A class's units by home.
    fn by_home(&self, class: &Class, share: &[usize]) -> Vec<usize> {
        let mut units = vec![0; self.problem.pool.distances.from_home.len()];
        class
            .kind
            .usable
            .iter()
            .zip(share)
            .for_each(|(&gpu, count)| units[self.home_of(gpu)] += count);
        units
    }

    fn estimate(&self, classes: &[Class], units: &[Vec<usize>], tally: &Tally) -> i64 {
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

    /// First each class fills the GPUs next to it up to the average load. What is left then goes
    /// wherever it costs least. Classes with the fewest GPUs to choose from go first.
    fn start(&self, batch: &[Class], mut tally: Tally) -> Vec<Vec<usize>> {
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
        let supply: Vec<CoreSupply> =
            (0..at_home.len()).map(|home| self.own_supply(class, home)).collect();
        let price = |tally: &Tally, at_home: &[usize], option: usize| {
            let (gpu, home) = (usable[option], self.home_of(usable[option]));
            let near = supply[home].nth(at_home[home] + 1)
                + self.shared_supply(home).nth(tally.at_home[home] + 1);
            let in_component =
                class.kind.component.map_or(0, |component| tally.of_component[component][gpu] + 1);
            self.nth_on_gpu(class, gpu, tally.loads[gpu], 1)
                + order.cost(Rule::Near, near)
                + order.cost(Rule::EvenComponents, in_component as i64)
        };
        let open = (0..usable.len()).filter(|&option| share[option] < class.ranks.len());
        let mut offers: BinaryHeap<_> =
            open.map(|option| Reverse((price(tally, &at_home, option), option))).collect();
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

    /// `before` is the tally without this batch.
    fn improve(&self, batch: &[Class], before: &Tally, shares: &mut [Vec<usize>], budget: usize) {
        if shares.iter().map(Vec::len).sum::<usize>() * LEAST_PASSES > budget {
            return;
        }
        let order = self.problem.order;
        let near = |supply: CoreSupply, earlier: usize| match supply {
            CoreSupply::Same(penalty) => Price::Flat(order.cost(Rule::Near, penalty)),
            CoreSupply::Limited { .. } => Price::Rising(Box::new(move |nth| {
                order.cost(Rule::Near, supply.nth(earlier + nth))
            })),
        };
        let mut network: Network<Cost> = Network::default();
        let sink = network.vertex();
        let mut homes = Vec::new();
        for (home, &earlier) in before.at_home.iter().enumerate() {
            homes.push(Stop::to(&mut network, sink, near(self.shared_supply(home), earlier)));
        }
        let mut gpus = Vec::new();
        for (gpu, &load) in before.loads.iter().enumerate() {
            let price =
                Price::Rising(Box::new(move |nth| self.nth_on_gpu(&batch[0], gpu, load, nth)));
            gpus.push(Stop::to(&mut network, homes[self.home_of(gpu)].vertex, price));
        }

        let mut component_stops: HashMap<(usize, usize), Stop> = HashMap::new();
        let mut choices = Vec::new();
        for (class, share) in batch.iter().zip(&*shares) {
            let source = network.vertex();
            let mut by_home: Vec<Option<Stop>> = vec![None; homes.len()];
            for (&gpu, &units) in class.kind.usable.iter().zip(share) {
                let home = self.home_of(gpu);
                let first = *by_home[home].get_or_insert_with(|| {
                    let vertex = network.vertex();
                    let edge = network.connect(
                        source,
                        vertex,
                        usize::MAX,
                        near(self.own_supply(class, home), 0),
                    );
                    Stop { vertex, edge }
                });
                let mut next = gpus[gpu];
                if let Some(component) = class.kind.component {
                    let earlier = before.of_component[component][gpu];
                    next = *component_stops.entry((component, gpu)).or_insert_with(|| {
                        let price =
                            move |nth| order.cost(Rule::EvenComponents, (earlier + nth) as i64);
                        Stop::to(&mut network, gpus[gpu].vertex, Price::Rising(Box::new(price)))
                    });
                    network.carry(next.edge, units);
                }
                let choice = network.connect(
                    first.vertex,
                    next.vertex,
                    class.ranks.len(),
                    Price::Flat(Cost::default()),
                );
                for edge in [first.edge, choice, gpus[gpu].edge, homes[home].edge] {
                    network.carry(edge, units);
                }
                choices.push(choice);
            }
        }
        network.minimise(budget);
        shares
            .iter_mut()
            .flatten()
            .zip(choices)
            .for_each(|(units, choice)| *units = network.flow(choice));
    }
}

/// A vertex, and the one edge that carries all that passes it.
#[derive(Clone, Copy)]
struct Stop {
    vertex: usize,
    edge: usize,
}

impl Stop {
    /// A new vertex in front of `next`.
    fn to<'a>(network: &mut Network<'a, Cost>, next: usize, price: Price<'a, Cost>) -> Stop {
        let vertex = network.vertex();
        Stop { vertex, edge: network.connect(vertex, next, usize::MAX, price) }
    }
}
