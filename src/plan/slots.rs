//! The pool cut into slots, each the cores of one rank, and slots that are alike into places.

use super::cost::{Cost, Rule};
use super::groups::group_by;
use super::input::Prefer;
use super::pool::{Distance, Pool};
use crate::node::GpuIndex;

/// Slots that no rule can tell apart.
pub struct Place {
    /// The cores of each slot. Those inside one L3 cache come first.
    pub slots: Vec<Vec<usize>>,
    zones: Vec<usize>,
    /// `None` where ranks are not bound, so that sharing costs nothing.
    crowding: Option<Crowding>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Crowding {
    taken: usize,
    threads: usize,
    /// Narrower than asked for, so the rest must be borrowed from other slots.
    short: bool,
}

/// A way to cut the pool.
pub struct Tiling {
    pub places: Vec<Place>,
    /// The places inside each of the pool's masks; never none.
    pub inside: Vec<Vec<usize>>,
}

impl Place {
    fn unbound(pool: &Pool, cores: Vec<usize>) -> Place {
        Place { zones: zones(pool, &cores), slots: vec![cores], crowding: None }
    }

    /// The distance of a slot's farthest core.
    pub fn distance(&self, pool: &Pool, gpus: &[GpuIndex]) -> Distance {
        self.zones.iter().map(|&zone| pool.zone_distance(zone, gpus)).max().unwrap_or_default()
    }

    /// The distance of a slot's nearest core.
    pub fn reach(&self, pool: &Pool, gpus: &[GpuIndex]) -> Distance {
        self.zones.iter().map(|&zone| pool.zone_distance(zone, gpus)).min().unwrap_or_default()
    }

    /// The cost of the n-th rank here: nothing while each has a whole slot of its own.
    pub fn nth_rank(&self, nth: usize, prefer: Prefer) -> Cost {
        let Some(Crowding { taken, threads, short }) = self.crowding else { return Cost::ZERO };
        let sharers = taken + (nth - 1) / self.slots.len();
        let amount = ((sharers / threads) << 20) + 2 * sharers + usize::from(short);
        Cost::of(Rule::OwnCores, amount as i64, prefer)
    }
}

fn zones(pool: &Pool, cores: &[usize]) -> Vec<usize> {
    let mut zones: Vec<usize> = cores.iter().map(|&core| pool.cores[core].zone).collect();
    zones.sort_unstable();
    zones.dedup();
    zones
}

impl Tiling {
    /// Each mask as one slot that all its ranks share.
    pub fn whole_masks(pool: &Pool) -> Tiling {
        let places =
            pool.masks.iter().map(|mask| Place::unbound(pool, mask.cores.clone())).collect();
        Tiling { places, inside: (0..pool.masks.len()).map(|place| vec![place]).collect() }
    }

    /// Slots of `width` cores.
    pub fn of_width(pool: &Pool, width: usize) -> Tiling {
        let mut tiling = Tiling { places: Vec::new(), inside: vec![Vec::new(); pool.masks.len()] };
        let alike = group_by(pool.cores.iter().map(|core| (&core.masks, core.taken)).zip(0..));
        for ((masks, taken), cores) in alike {
            let kind = |slot: &Vec<usize>| {
                let threads = slot.iter().map(|&core| pool.cores[core].threads).min().unwrap_or(1);
                (zones(pool, slot), Crowding { taken, threads, short: slot.len() < width })
            };
            let slots = cut(pool, cores, width).into_iter().map(|slot| (kind(&slot), slot));
            for ((zones, crowding), slots) in group_by(slots) {
                masks.iter().for_each(|&mask| tiling.inside[mask].push(tiling.places.len()));
                tiling.places.push(Place { slots, zones, crowding: Some(crowding) });
            }
        }
        // A node file need not list any CPU.
        for inside in tiling.inside.iter_mut().filter(|inside| inside.is_empty()) {
            inside.push(tiling.places.len());
            tiling.places.push(Place::unbound(pool, Vec::new()));
        }
        tiling
    }
}

/// Cuts whole slots from each L3 cache, then from what is left of each zone, NUMA node and
/// socket, then from anywhere. The last slot may be short.
fn cut(pool: &Pool, mut left: Vec<usize>, width: usize) -> Vec<Vec<usize>> {
    let mut slots = Vec::new();
    for level in 0..6 {
        let key = |&i: &usize| {
            let (core, zone) = (pool.cores[i].core, Some(pool.cores[i].zone as u32));
            let keys = [[zone, core.numa, core.l3], [zone, core.numa, None], [zone, None, None]];
            let wider = [core.numa, core.socket, None].map(|key| [key, None, None]);
            (if level < 3 { keys[level] } else { wider[level - 3] }, i)
        };
        let groups = group_by(left.iter().map(key));
        left = Vec::new();
        for (_, cores) in groups {
            let whole = cores.chunks_exact(width);
            left.extend(whole.remainder());
            slots.extend(whole.map(<[_]>::to_vec));
        }
    }
    if !left.is_empty() {
        slots.push(left);
    }
    slots
}
