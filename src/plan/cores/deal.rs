//! Handing a team's quota out to its ranks in order. This works for any quotas, also of shared cores.

use std::collections::VecDeque;

use super::quota::{Quotas, Team};

/// Hands out each place's cores in turn, so that they are used evenly.
pub struct Dealer<'a> {
    quotas: &'a Quotas<'a>,
    /// For each place, the cores for ranks with a GPU and those for the others.
    decks: Vec<Decks>,
    has_only_narrow_ranks: bool,
}

/// Some of a place's cores, which are handed out again and again.
struct Deck {
    first: usize,
    size: usize,
    /// How many will be handed out, and how many have been.
    uses: usize,
    dealt: usize,
}

enum Decks {
    Common(Deck),
    /// The ranks with a GPU keep cores to themselves.
    Apart {
        with_gpu: Deck,
        without: Deck,
    },
}

impl Decks {
    /// Keeps ranks apart if that crowds no core more than it would be anyway.
    fn new(size: usize, uses: usize, with_gpu: usize, may_part: bool) -> Decks {
        let rest = size.saturating_sub(with_gpu);
        if !may_part || uses <= size || rest == 0 || uses - with_gpu > rest * uses.div_ceil(size) {
            return Decks::Common(Deck { first: 0, size, uses, dealt: 0 });
        }
        Decks::Apart {
            with_gpu: Deck { first: 0, size: with_gpu, uses: with_gpu, dealt: 0 },
            without: Deck { first: with_gpu, size: rest, uses: uses - with_gpu, dealt: 0 },
        }
    }

    fn of(&mut self, team: &Team) -> &mut Deck {
        match self {
            Decks::Apart { without, .. } if !team.has_gpu => without,
            Decks::Common(deck) | Decks::Apart { with_gpu: deck, .. } => deck,
        }
    }
}

impl Deck {
    /// With `in_runs`, ranks that must share a core are neighbours. That suits only ranks of one core.
    fn next_core(&mut self, in_runs: bool) -> usize {
        let turn = self.dealt;
        self.dealt += 1;
        self.first
            + if in_runs && self.uses > self.size {
                turn * self.size / self.uses
            } else {
                turn % self.size
            }
    }
}

impl<'a> Dealer<'a> {
    pub fn new(quotas: &'a Quotas<'a>) -> Dealer<'a> {
        let mut with_gpu = vec![0; quotas.used.len()];
        for team in quotas.teams.iter().filter(|team| team.has_gpu) {
            quotas.shares(team).for_each(|(place, cores)| with_gpu[place] += cores);
        }
        // A wider rank might not find enough different cores in what is left.
        let may_part = quotas.teams.iter().all(|team| team.has_gpu || team.width <= 1);
        let decks = |place: usize| {
            Decks::new(
                quotas.pool.places[place].cores.len(),
                quotas.used[place],
                with_gpu[place],
                may_part,
            )
        };
        let has_only_narrow_ranks = quotas.teams.iter().all(|team| team.width <= 1);
        Dealer { quotas, decks: (0..with_gpu.len()).map(decks).collect(), has_only_narrow_ranks }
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
                let deck = self.decks[*place].of(team);
                cores_of[rank]
                    .extend((0..count).map(|_| all[deck.next_core(self.has_only_narrow_ranks)]));
                *cores -= count;
                open -= count - due;
            }
            while left.front().is_some_and(|&(_, cores)| cores == 0) {
                left.pop_front();
            }
        }
    }
}
