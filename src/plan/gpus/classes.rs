//! Ranks that the flow need not tell apart, and an estimate of how near their cores will be.
//!
//! The estimate lets each class have its masks to itself, so it is never too high. Masks that lie
//! alike count as copies of one, which makes a thousand pinned ranks a handful of classes.

use super::kinds::RankKind;
use super::problem::Problem;
use crate::plan::distance::Distance;
use crate::plan::groups::group_by;
use crate::plan::input::Bind;

/// How many uses a mask has room for in each zone that it reaches.
type ZoneCounts = Vec<(usize, usize)>;

pub struct Class<'a> {
    pub kind: &'a RankKind,
    /// In the order in which they take the class's GPUs.
    pub ranks: Vec<usize>,
    /// How many masks they have.
    copies: usize,
    width: usize,
    zones: ZoneCounts,
}

/// The cores that are at each distance from one home, for ranks of one width.
#[derive(Clone, Copy)]
pub enum CoreSupply {
    /// Ranks take the nearest that are left in one of the copies.
    Limited { cores: [usize; 5], copies: usize, width: usize },
    /// Every rank has this penalty.
    Same(i64),
}

impl CoreSupply {
    /// The penalty of the n-th rank whose GPU has this home.
    pub fn nth(&self, nth: usize) -> i64 {
        self.total(nth) - self.total(nth - 1)
    }

    /// The penalty of that many such ranks.
    pub fn total(&self, ranks: usize) -> i64 {
        match *self {
            CoreSupply::Same(penalty) => penalty * ranks as i64,
            CoreSupply::Limited { cores, copies, width } => {
                let (each, odd) = (ranks / copies, ranks % copies);
                nearest(cores, each * width) * (copies - odd) as i64
                    + nearest(cores, (each + 1) * width) * odd as i64
            }
        }
    }
}

/// The penalty of the nearest `count` cores. Any that are missing count as far.
fn nearest(cores: [usize; 5], mut count: usize) -> i64 {
    let mut penalty = 0;
    for (distance, cores) in Distance::ALL.into_iter().zip(cores) {
        penalty += distance.penalty() * cores.min(count) as i64;
        count -= cores.min(count);
    }
    penalty + Distance::Far.penalty() * count as i64
}

impl Class<'_> {
    /// Whether its masks take GPUs in turn, so that each gets its share of every home.
    pub fn takes_turns(&self) -> bool {
        self.zones.len() > 1 && self.copies > 1 && self.ranks.len() > self.copies
    }

    /// Whether its masks have a core next to a GPU.
    pub fn reaches(&self, problem: &Problem, gpu: usize) -> bool {
        self.zones
            .iter()
            .any(|&(zone, _)| problem.pool.distances.between(zone, gpu) == Distance::Near)
    }

    /// What its ranks can expect of GPUs that have this home.
    pub fn supply(&self, problem: &Problem, home: usize) -> CoreSupply {
        let from_home = &problem.pool.distances.from_home[home];
        let distances = || self.zones.iter().map(|&(zone, _)| from_home[zone]);
        if self.kind.each > 1 {
            // Such a rank has one set of cores for all its GPUs, so it is enough to reach each.
            return CoreSupply::Same(distances().min().unwrap_or_default().penalty());
        }
        if problem.bind == Bind::None {
            return CoreSupply::Same(distances().max().unwrap_or_default().penalty());
        }
        let mut cores = [0; 5];
        for &(zone, count) in &self.zones {
            cores[from_home[zone] as usize] += count;
        }
        if problem.bind == Bind::Mapped {
            return CoreSupply::Same(nearest(cores, self.width));
        }
        CoreSupply::Limited { cores, copies: self.copies, width: self.width }
    }
}

/// The classes of ranks that may use all of their masks.
pub fn by_masks<'a>(problem: &Problem<'a>) -> Vec<Class<'a>> {
    let pool = problem.pool;
    let mut zones = Vec::new();
    for mask in &pool.masks {
        let wanted: usize = mask.ranks.iter().map(|&rank| problem.widths[rank]).sum();
        let rounds =
            if problem.bind.chooses_cores() { wanted.div_ceil(mask.cores.len().max(1)) } else { 1 };
        let fewest_claims = mask.cores.iter().map(|&core| pool.cores[core].taken).min();
        let is_open = |core: &usize| {
            Some(pool.cores[*core].taken) == fewest_claims || !problem.bind.chooses_cores()
        };
        let mut counts = pool.by_zone(mask.cores.iter().copied().filter(is_open));
        // Leaving out what the ranks could not use makes more masks alike.
        counts.iter_mut().for_each(|(_, count)| *count = wanted.min(*count * rounds));
        zones.push(counts);
    }
    classes(problem, &pool.mask_of, &zones)
}

/// The classes of ranks that have been given these cores.
pub fn by_cores<'a>(problem: &Problem<'a>, cores_of: Vec<Vec<usize>>) -> Vec<Class<'a>> {
    let own_masks: Vec<usize> = (0..cores_of.len()).collect();
    let zones: Vec<ZoneCounts> =
        cores_of.into_iter().map(|cores| problem.pool.by_zone(cores)).collect();
    classes(problem, &own_masks, &zones)
}

fn classes<'a>(problem: &Problem<'a>, mask_of: &[usize], zones: &[ZoneCounts]) -> Vec<Class<'a>> {
    let mut classes = Vec::new();
    for kind in problem.kinds {
        let by_mask =
            group_by(kind.ranks.iter().map(|&rank| ((mask_of[rank], problem.widths[rank]), rank)));
        let alike = by_mask
            .into_iter()
            .map(|((mask, width), ranks)| ((&zones[mask], width, ranks.len()), ranks));
        for ((zones, width, each), masks) in group_by(alike) {
            let ranks =
                (0..each).flat_map(|turn| masks.iter().map(move |ranks| ranks[turn])).collect();
            let mut class = Class { kind, ranks, copies: masks.len(), width, zones: zones.clone() };
            if !class.takes_turns() {
                class.ranks.sort_unstable();
            }
            classes.push(class);
        }
    }
    classes
}
