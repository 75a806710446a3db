//! Gives each rank one GPU and one place to run, at the least total cost.
//!
//! A rank restricts both its GPU and its place, and the cost depends on the pair, which makes
//! this a three-way assignment. A flow through one side and then the other solves it except that
//! it may trade the second sides of two ranks, so its cost is a lower bound. Fixing the first side
//! as that flow did gives a true assignment. When the two costs meet, as they do whenever the
//! ranks agree on one side or have no choice on it, that assignment is optimal. Otherwise a
//! branch-and-bound search closes the gap.

use std::collections::{BTreeMap, BTreeSet};

use super::cost::Cost;
use super::flow::{Network, Price};

pub const GPU: usize = 0;
pub const PLACE: usize = 1;

/// The search stops after looking at this many options and keeps the best assignment so far.
/// Every assignment that it sees is even and gives ranks their own cores; only nearness can suffer.
const SEARCH_BUDGET: usize = 50_000;

/// Ranks that have the same options.
#[derive(Clone)]
pub struct Demand {
    /// How many pairs they take in all.
    pub units: usize,
    /// How many of those may be on one GPU.
    pub most_per_gpu: usize,
    /// Their GPUs and their places.
    pub options: [Vec<usize>; 2],
}

pub struct Prices<'a> {
    /// For each side, the cost of the n-th user of an item, from 1.
    pub nth_user: [&'a dyn Fn(usize, usize) -> Cost; 2],
    /// The cost of using a GPU from a place.
    pub pair: &'a dyn Fn(usize, usize) -> Cost,
}

/// `units` of one demand take this GPU and this place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub demand: usize,
    pub items: [usize; 2],
    pub units: usize,
}

/// Some of a demand, with the number of the demand that it came from.
type Part = (usize, Demand);

/// The optimal shares, ordered by demand, GPU and place.
pub fn solve(demands: &[Demand], prices: &Prices) -> Vec<Share> {
    let mut search = Search { prices, best: None, spent: 0 };
    search.explore(demands.iter().cloned().enumerate().collect());
    let mut shares = search.best.map(|(_, shares)| shares).unwrap_or_default();
    shares.sort();
    shares
}

struct Search<'a> {
    prices: &'a Prices<'a>,
    best: Option<(Cost, Vec<Share>)>,
    spent: usize,
}

impl Search<'_> {
    fn explore(&mut self, parts: Vec<Part>) {
        let forced = |side: usize| parts.iter().all(|(_, demand)| demand.options[side].len() == 1);
        for first in if forced(PLACE) { [PLACE, GPU] } else { [GPU, PLACE] } {
            let (bound, mut fixed) = self.relax(&parts, first);
            let mut cost = bound;
            if !forced(first) {
                (cost, fixed) = self.relax(&fixed, first);
            }
            if self.best.as_ref().is_none_or(|(best, _)| cost < *best) {
                let share = |(demand, part): &Part| Share {
                    demand: *demand,
                    items: [0, 1].map(|s| part.options[s][0]),
                    units: part.units,
                };
                self.best = Some((cost, fixed.iter().map(share).collect()));
            }
            if self.best.as_ref().is_some_and(|(best, _)| *best <= bound) {
                return;
            }
        }
        let Some(open) = parts.iter().position(|(_, demand)| demand.options[GPU].len() > 1) else {
            return;
        };
        for &gpu in &parts[open].1.options[GPU] {
            if self.spent > SEARCH_BUDGET {
                return;
            }
            let mut branch = parts.clone();
            branch.push(narrowed(&parts[open], GPU, gpu, 1));
            branch[open].1.units -= 1;
            branch.retain(|(_, demand)| demand.units > 0);
            self.explore(branch);
        }
    }

    /// Routes every part through side `first` and then the other. Returns the cost, and the parts
    /// split by the item that they took on the earliest side where they had a choice.
    fn relax(&mut self, parts: &[Part], first: usize) -> (Cost, Vec<Part>) {
        let (prices, second) = (self.prices, 1 - first);
        let count = |side: usize| {
            parts.iter().flat_map(|(_, d)| &d.options[side]).max().map_or(0, |last| last + 1)
        };
        let (firsts, seconds) = (count(first), count(second));
        let entry = |item| parts.len() + item;
        let exit = |item| parts.len() + firsts + item;
        let last = |item| parts.len() + 2 * firsts + item;
        let sink = last(seconds);
        let pair = |a, b| if first == GPU { (prices.pair)(a, b) } else { (prices.pair)(b, a) };

        let mut network = Network::default();
        let mut choices = Vec::new();
        let mut preloaded = vec![0; firsts];
        let mut onward: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for (i, (_, demand)) in parts.iter().enumerate() {
            let capacity = |side| if side == GPU { demand.most_per_gpu } else { demand.units };
            network.supply(i, sink, demand.units);
            if let [only] = demand.options[first][..] {
                preloaded[only] += demand.units;
                for &item in &demand.options[second] {
                    let edge = network.connect(
                        i,
                        last(item),
                        capacity(second),
                        Price::Flat(pair(only, item)),
                    );
                    choices.push((i, second, item, edge));
                }
                continue;
            }
            for &item in &demand.options[first] {
                choices.push((
                    i,
                    first,
                    item,
                    network.connect(i, entry(item), capacity(first), Price::Flat(Cost::ZERO)),
                ));
                onward.entry(item).or_default().extend(&demand.options[second]);
            }
        }
        for (&item, next) in &onward {
            let before = preloaded[item];
            let price =
                Price::Rising(Box::new(move |nth| prices.nth_user[first](item, before + nth)));
            network.connect(entry(item), exit(item), usize::MAX, price);
            for &other in next {
                network.connect(
                    exit(item),
                    last(other),
                    usize::MAX,
                    Price::Flat(pair(item, other)),
                );
            }
        }
        for item in 0..seconds {
            network.connect(
                last(item),
                sink,
                usize::MAX,
                Price::Rising(Box::new(move |nth| prices.nth_user[second](item, nth))),
            );
        }
        network.minimise();
        self.spent += choices.len();

        let users = preloaded
            .iter()
            .enumerate()
            .flat_map(|(item, &users)| (1..=users).map(move |nth| (item, nth)));
        let cost =
            network.total_cost() + users.map(|(item, nth)| prices.nth_user[first](item, nth)).sum();
        let taken = choices.into_iter().filter(|&(.., edge)| network.flow(edge) > 0);
        (
            cost,
            taken
                .map(|(i, side, item, edge)| narrowed(&parts[i], side, item, network.flow(edge)))
                .collect(),
        )
    }
}

fn narrowed((origin, demand): &Part, side: usize, item: usize, units: usize) -> Part {
    let mut part = Demand { units, ..demand.clone() };
    part.options[side] = vec![item];
    (*origin, part)
}
