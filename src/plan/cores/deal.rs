//! Handing a team's quota out to its ranks in order. This works for any quotas, also of shared cores.

use std::collections::VecDeque;

use super::quota::{Quotas, Team};

/// Hands out each place's cores in turn, so that they are used evenly.
pub struct Dealer<'a> {
    quotas: &'a Quotas<'a>,
    /// How many cores of each place have been handed out.
    dealt: Vec<usize>,
    has_only_narrow_ranks: bool,
}

impl<'a> Dealer<'a> {
    pub fn new(quotas: &'a Quotas<'a>) -> Dealer<'a> {
        let has_only_narrow_ranks = quotas.teams.iter().all(|team| team.width <= 1);
        Dealer { quotas, dealt: vec![0; quotas.used.len()], has_only_narrow_ranks }
    }

    /// Fills in the cores of the team's ranks. Earlier ranks get the nearer places.
    pub fn deal(&mut self, team: &Team, cores_of: &mut [Vec<usize>]) {
        let places = &self.quotas.pool.places;
        let mut shares: Vec<(usize, usize)> = self.quotas.shares(team).collect();
        shares.sort_by_key(|&(place, _)| self.quotas.penalty_at(team, place));
        let has_core_twice = shares.iter().any(|&(place, cores)| cores > places[place].cores.len());
        let may_get_stuck = team.width > 1 && has_core_twice;
        let mut left = VecDeque::from(shares);
        for (&rank, later) in team.ranks.iter().zip((0..team.ranks.len()).rev()) {
            // The later ranks can each take a core only once, so this one must take the rest.
            let due = |place: usize, cores: usize| {
                if may_get_stuck {
                    cores.saturating_sub(later * places[place].cores.len())
                } else {
                    0
                }
            };
            let mut open = team.width;
            if may_get_stuck {
                open -= left.iter().map(|&(place, cores)| due(place, cores)).sum::<usize>();
            }
            for (place, cores) in &mut left {
                if cores_of[rank].len() == team.width {
                    break;
                }
                let (all, due) = (&places[*place].cores, due(*place, *cores));
                let count = (due + open).min(*cores).min(all.len());
                let turns = self.dealt[*place]..self.dealt[*place] + count;
                cores_of[rank].extend(turns.map(|turn| all[self.core_at(*place, turn)]));
                self.dealt[*place] += count;
                *cores -= count;
                open -= count - due;
            }
            while left.front().is_some_and(|&(_, cores)| cores == 0) {
                left.pop_front();
            }
        }
    }

    /// Which of a place's cores is handed out at a turn.
    fn core_at(&self, place: usize, turn: usize) -> usize {
        let size = self.quotas.pool.places[place].cores.len();
        if self.has_only_narrow_ranks && self.quotas.used[place] > size {
            // Ranks that must share a core are neighbours.
            turn * size / self.quotas.used[place]
        } else {
            turn % size
        }
    }
}
