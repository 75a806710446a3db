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

/// Some of a demand.
#[derive(Clone)]
struct Portion {
    /// The number of the demand that it came from.
    origin: usize,
    demand: Demand,
}

impl Portion {
    /// `units` of it, which have only `item` to choose from on one side.
    fn narrowed(&self, side: usize, item: usize, units: usize) -> Portion {
        let mut demand = Demand { units, ..self.demand.clone() };
        demand.options[side] = vec![item];
        Portion { origin: self.origin, demand }
    }

    /// Its first option on each side.
    fn share(&self) -> Share {
        let items = [GPU, PLACE].map(|side| self.demand.options[side][0]);
        Share { demand: self.origin, items, units: self.demand.units }
    }
}

/// An edge whose flow is the units of a portion that take an item.
struct OptionEdge {
    portion: usize,
    side: usize,
    item: usize,
    edge: usize,
}

/// The optimal shares, ordered by demand, GPU and place.
pub fn solve(demands: &[Demand], prices: &Prices) -> Vec<Share> {
    let mut search = Search { prices, best: None, spent: 0 };
    let whole = demands.iter().cloned().enumerate();
    search.explore(whole.map(|(origin, demand)| Portion { origin, demand }).collect());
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
    fn explore(&mut self, portions: Vec<Portion>) {
        let forced =
            |side: usize| portions.iter().all(|portion| portion.demand.options[side].len() == 1);
        for first in if forced(PLACE) { [PLACE, GPU] } else { [GPU, PLACE] } {
            let (bound, mut fixed) = self.relax(&portions, first);
            let mut cost = bound;
            if !forced(first) {
                (cost, fixed) = self.relax(&fixed, first);
            }
            if self.best.as_ref().is_none_or(|(best, _)| cost < *best) {
                self.best = Some((cost, fixed.iter().map(Portion::share).collect()));
            }
            if self.best.as_ref().is_some_and(|(best, _)| *best <= bound) {
                return;
            }
        }
        let Some(open) = portions.iter().position(|portion| portion.demand.options[GPU].len() > 1)
        else {
            return;
        };
        for &gpu in &portions[open].demand.options[GPU] {
            if self.spent > SEARCH_BUDGET {
                return;
            }
            let mut branch = portions.clone();
            branch.push(portions[open].narrowed(GPU, gpu, 1));
            branch[open].demand.units -= 1;
            branch.retain(|portion| portion.demand.units > 0);
            self.explore(branch);
        }
    }

    /// Routes every portion through side `first` and then the other. Returns the cost, and the portions
    /// split by the item that they took on the earliest side where they had a choice.
    fn relax(&mut self, portions: &[Portion], first: usize) -> (Cost, Vec<Portion>) {
        let (prices, second) = (self.prices, 1 - first);
        let count = |side: usize| {
            portions
                .iter()
                .flat_map(|portion| &portion.demand.options[side])
                .max()
                .map_or(0, |last| last + 1)
        };
        let (firsts, seconds) = (count(first), count(second));
        let entry = |item| portions.len() + item;
        let exit = |item| portions.len() + firsts + item;
        let last = |item| portions.len() + 2 * firsts + item;
        let sink = last(seconds);
        let pair = |a, b| if first == GPU { (prices.pair)(a, b) } else { (prices.pair)(b, a) };

        let mut network = Network::default();
        let mut choices = Vec::new();
        let mut preloaded = vec![0; firsts];
        let mut onward: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for (i, Portion { demand, .. }) in portions.iter().enumerate() {
            let capacity = |side| if side == GPU { demand.most_per_gpu } else { demand.units };
            network.supply(i, sink, demand.units);
            if let [only] = demand.options[first][..] {
                preloaded[only] += demand.units;
                for &item in &demand.options[second] {
                    let price = Price::Flat(pair(only, item));
                    let edge = network.connect(i, last(item), capacity(second), price);
                    choices.push(OptionEdge { portion: i, side: second, item, edge });
                }
                continue;
            }
            for &item in &demand.options[first] {
                let price = Price::Flat(Cost::ZERO);
                let edge = network.connect(i, entry(item), capacity(first), price);
                choices.push(OptionEdge { portion: i, side: first, item, edge });
                onward.entry(item).or_default().extend(&demand.options[second]);
            }
        }
        for (&item, next) in &onward {
            let before = preloaded[item];
            let price =
                Price::Rising(Box::new(move |nth| prices.nth_user[first](item, before + nth)));
            network.connect(entry(item), exit(item), usize::MAX, price);
            for &other in next {
                let price = Price::Flat(pair(item, other));
                network.connect(exit(item), last(other), usize::MAX, price);
            }
        }
        for item in 0..seconds {
            let price = Price::Rising(Box::new(move |nth| prices.nth_user[second](item, nth)));
            network.connect(last(item), sink, usize::MAX, price);
        }
        network.minimise();
        self.spent += choices.len();

        let users = preloaded
            .iter()
            .enumerate()
            .flat_map(|(item, &users)| (1..=users).map(move |nth| (item, nth)));
        let cost =
            network.total_cost() + users.map(|(item, nth)| prices.nth_user[first](item, nth)).sum();
        let taken = choices.into_iter().filter(|choice| network.flow(choice.edge) > 0);
        let split = taken.map(|OptionEdge { portion, side, item, edge }| {
            portions[portion].narrowed(side, item, network.flow(edge))
        });
        (cost, split.collect())
    }
}
