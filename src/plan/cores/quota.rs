//! How many cores of each place go to each team of like ranks.
//!
//! This is a least-cost flow of cores: first the least sharing, then the most cores near their GPUs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::plan::distance::RankDistances;
use crate::plan::flow::{Network, Price};
use crate::plan::groups::group_by;
use crate::plan::pool::{Place, Pool};

/// The flow looks at each edge at most this often.
const WORK_PER_EDGE: usize = 400;

/// The most edges that the flow looks at in all.
#[derive(Clone, Copy)]
pub enum Effort {
    /// For one of many tries.
    Trial = 400_000,
    /// For the cores that the ranks will get.
    Final = 6_000_000,
}

/// Ranks with one mask and one width, whose GPUs lie alike.
pub struct Team {
    pub ranks: Vec<usize>,
    pub mask: usize,
    pub width: usize,
    /// Its entry in [`RankDistances::rows`].
    pub row: usize,
    pub has_gpu: bool,
    /// How many cores it has in each of its mask's places.
    pub cores: Vec<usize>,
}

pub struct Quotas<'a> {
    pub pool: &'a Pool<'a>,
    pub distances: &'a RankDistances,
    pub teams: Vec<Team>,
    /// How many cores of each place are given out, counting a shared core for each of its ranks.
    pub used: Vec<usize>,
    /// How many steps it took to find them.
    pub work: usize,
}

/// The cost of the n-th use of a place's cores. Sharing with another job is slightly better than
/// sharing within the job, and either is far better while the core has a hardware thread left.
fn crowding(place: &Place, nth: usize) -> i64 {
    let own = (nth - 1) / place.cores.len();
    let sharers = place.taken + own;
    (((sharers / place.threads) << 20) + 2 * sharers + usize::from(own > 0)) as i64
}

impl<'a> Quotas<'a> {
    /// No width may be larger than its rank's mask.
    pub fn new(
        pool: &'a Pool<'a>,
        distances: &'a RankDistances,
        widths: &[usize],
        effort: Effort,
    ) -> Quotas<'a> {
        let key = |rank: usize| (pool.mask_of[rank], widths[rank], distances.row_of[rank]);
        let alike = group_by((0..widths.len()).map(|rank| (key(rank), rank)));
        let team = |((mask, width, row), ranks): ((usize, _, _), _)| Team {
            ranks,
            mask,
            width,
            row,
            has_gpu: distances.has_gpu[row],
            cores: vec![0; pool.masks[mask].places.len()],
        };
        let teams: Vec<Team> = alike.into_iter().map(team).collect();
        let work = widths.len() + teams.iter().map(|team| team.cores.len()).sum::<usize>();
        let mut quotas = Quotas { pool, distances, teams, used: vec![0; pool.places.len()], work };

        // A mask that ends early has the least choice.
        let mut order: Vec<usize> = (0..quotas.teams.len()).collect();
        order.sort_by_key(|&team| {
            (pool.masks[quotas.teams[team].mask].cores.last(), !quotas.teams[team].has_gpu)
        });
        for &team in &order {
            if !pool.masks[quotas.teams[team].mask].overlaps {
                quotas.take_near(team);
            }
        }
        order.into_iter().for_each(|team| quotas.take_cheapest(team));
        quotas.improve(effort as usize);
        quotas
    }

    /// A team's places, each with the number of cores that it has there.
    pub fn shares<'t>(&'t self, team: &'t Team) -> impl Iterator<Item = (usize, usize)> + 't {
        let places = self.pool.masks[team.mask].places.iter().copied();
        places.zip(team.cores.iter().copied()).filter(|&(_, cores)| cores > 0)
    }

    /// What one core of a place costs a team.
    pub fn penalty_at(&self, team: &Team, place: usize) -> i64 {
        self.distances.rows[team.row][self.pool.places[place].zone].penalty()
    }

    /// The distances of a team's cores, added up.
    pub fn penalty_of(&self, team: &Team) -> i64 {
        self.shares(team).map(|(place, cores)| self.penalty_at(team, place) * cores as i64).sum()
    }

    /// The distances of all teams' cores, added up.
    pub fn penalty(&self) -> i64 {
        self.teams.iter().map(|team| self.penalty_of(team)).sum()
    }

    /// Whether any core has two of the job's ranks, or one beside another job's.
    pub fn is_crowded(&self) -> bool {
        (0..self.used.len()).any(|place| self.is_shared(place))
    }

    fn is_shared(&self, place: usize) -> bool {
        self.used[place] > 0 && crowding(&self.pool.places[place], self.used[place]) > 0
    }

    fn missing(&self, team: usize) -> usize {
        let team = &self.teams[team];
        team.ranks.len() * team.width - team.cores.iter().sum::<usize>()
    }

    fn take_near(&mut self, team: usize) {
        let (pool, mut missing) = (self.pool, self.missing(team));
        for (i, &place) in pool.masks[self.teams[team].mask].places.iter().enumerate() {
            if pool.places[place].taken == 0 && self.penalty_at(&self.teams[team], place) == 0 {
                let cores = missing.min(pool.places[place].cores.len() - self.used[place]);
                self.teams[team].cores[i] += cores;
                self.used[place] += cores;
                missing -= cores;
            }
        }
    }

    fn take_cheapest(&mut self, team: usize) {
        let (pool, mut missing) = (self.pool, self.missing(team));
        if missing == 0 {
            return;
        }
        let places = &pool.masks[self.teams[team].mask].places;
        let offer = |quotas: &Quotas, i: usize| {
            let (place, team) = (&pool.places[places[i]], &quotas.teams[team]);
            let crowding = crowding(place, quotas.used[places[i]] + 1);
            // Ranks without a GPU that have to share cores do so among themselves, where they can.
            let with_own = if team.has_gpu { 0 } else { team.cores[i] * 1024 / place.cores.len() };
            Reverse((crowding, quotas.penalty_at(team, places[i]), Reverse(with_own), i))
        };
        let mut offers: BinaryHeap<_> = (0..places.len()).map(|i| offer(self, i)).collect();
        while missing > 0
            && let Some(Reverse((.., i))) = offers.pop()
        {
            let size = pool.places[places[i]].cores.len();
            // A rank cannot have one core twice.
            let allowed = self.teams[team].ranks.len() * size - self.teams[team].cores[i];
            let cores = missing.min(allowed).min(size - self.used[places[i]] % size);
            self.teams[team].cores[i] += cores;
            self.used[places[i]] += cores;
            missing -= cores;
            if cores < allowed {
                offers.push(offer(self, i));
            }
        }
    }

    /// Whether a team could gain anything, even at the cost of others.
    fn could_gain(&self, team: &Team) -> bool {
        let places = &self.pool.masks[team.mask].places;
        let least = places.iter().map(|&place| self.penalty_at(team, place)).min();
        let falls_short =
            |(place, _)| self.is_shared(place) || Some(self.penalty_at(team, place)) > least;
        places.len() > 1 && self.shares(team).any(falls_short)
    }

    fn improve(&mut self, budget: usize) {
        let pool = self.pool;
        let mut is_open = vec![false; pool.masks.len()];
        for team in self.teams.iter().filter(|team| {
            pool.masks[team.mask].ranks.len() > team.ranks.len() || pool.masks[team.mask].overlaps
        }) {
            is_open[team.mask] |= self.could_gain(team);
        }
        let has_open_overlap =
            pool.masks.iter().zip(&is_open).any(|(mask, &is_open)| mask.overlaps && is_open);
        let takes_part = |team: &Team| {
            is_open[team.mask] || (has_open_overlap && pool.masks[team.mask].overlaps)
        };
        let teams: Vec<usize> =
            (0..self.teams.len()).filter(|&team| takes_part(&self.teams[team])).collect();
        let size: usize = teams.iter().map(|&team| self.teams[team].cores.len()).sum();
        if size == 0 || size > budget / 16 {
            return;
        }

        let mut network: Network<i128> = Network::default();
        let sink = network.vertex();
        let mut vertex_of = vec![None; pool.places.len()];
        let mut edges = Vec::new();
        for team in teams.iter().map(|&team| &self.teams[team]) {
            let source = network.vertex();
            for (&index, &cores) in pool.masks[team.mask].places.iter().zip(&team.cores) {
                let place = &pool.places[index];
                let vertex = *vertex_of[index].get_or_insert_with(|| {
                    let vertex = network.vertex();
                    let price =
                        Price::Rising(Box::new(|nth| i128::from(crowding(place, nth)) << 64));
                    let edge = network.connect(vertex, sink, usize::MAX, price);
                    network.carry(edge, self.used[index]);
                    vertex
                });
                let price = Price::Flat(self.penalty_at(team, index).into());
                let edge =
                    network.connect(source, vertex, team.ranks.len() * place.cores.len(), price);
                network.carry(edge, cores);
                edges.push(edge);
            }
        }
        self.work += network.minimise((WORK_PER_EDGE * (size + 100)).min(budget));

        let mut flows = edges.into_iter().map(|edge| network.flow(edge));
        for team in teams {
            let team = &mut self.teams[team];
            let shares = pool.masks[team.mask].places.iter().zip(&mut team.cores);
            for ((&place, cores), flow) in shares.zip(&mut flows) {
                self.used[place] = self.used[place] - *cores + flow;
                *cores = flow;
            }
        }
    }
}
