//! The least-cost flow of one batch. Its units run from a class, by way of the GPU's home and the
//! class's component, to a GPU.

use std::collections::HashMap;

use super::classes::{Class, CoreSupply};
use super::cost::{Cost, Rule};
use super::prices::{Spreader, Tally};
use crate::plan::flow::{Network, Price};

/// A flow is of no use unless it can look at each of its edges this often.
const LEAST_PASSES: usize = 30;

impl Spreader<'_> {
    /// `before` is the tally without this batch.
    pub fn improve(
        &self,
        batch: &[Class],
        before: &Tally,
        shares: &mut [Vec<usize>],
        budget: usize,
    ) {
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
