//! How far each core of a node is from each GPU.

use serde::{Deserialize, Serialize};

use super::groups::number_alike;
use crate::node::{Core, GpuIndex, Node};
use crate::sys::CpuSet;

/// How far a core is from a GPU.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Distance {
    /// One of the GPU's own.
    Near,
    /// On its NUMA node.
    Numa,
    /// On its socket.
    Socket,
    /// The node does not say, or the rank has no GPU.
    #[default]
    Unknown,
    /// Anywhere else.
    Far,
}

impl Distance {
    /// All distances, the nearest first.
    pub(super) const ALL: [Distance; 5] =
        [Distance::Near, Distance::Numa, Distance::Socket, Distance::Unknown, Distance::Far];

    /// The cost of one core at this distance. Each step outweighs a whole node's cores at the next.
    pub(super) fn penalty(self) -> i64 {
        match self {
            Distance::Near => 0,
            Distance::Numa => 1 << 28,
            Distance::Socket => (1 << 28) + (1 << 14),
            Distance::Unknown | Distance::Far => (1 << 28) + (1 << 14) + 1,
        }
    }
}

/// The distances of a node. GPUs that are attached alike have one home, and cores that lie alike
/// form one zone, so the table is small.
pub struct Distances {
    /// The zone of each of the node's cores.
    pub zone_of: Vec<usize>,
    /// The home of each GPU.
    pub home_of: Vec<usize>,
    /// For each home, the distance of each zone.
    pub from_home: Vec<Vec<Distance>>,
    zones: usize,
}

impl Distances {
    pub fn of(node: &Node) -> Distances {
        let (home_of, homes) =
            number_alike(node.gpus.iter().map(|gpu| (gpu.cpus.as_ref(), gpu.numa)));
        let homes: Vec<Home> =
            homes.into_iter().map(|(cpus, numa)| Home::of(cpus, numa, node)).collect();
        let to_homes = |core| homes.iter().map(|home| home.distance(core)).collect::<Vec<_>>();
        let (zone_of, zones) = number_alike(node.cores.iter().map(to_homes));
        let to_zones = |home: usize| zones.iter().map(|zone| zone[home]).collect();
        let from_home = (0..homes.len()).map(to_zones).collect();
        Distances { zone_of, home_of, from_home, zones: zones.len() }
    }

    /// The distance of a zone from one GPU.
    pub fn between(&self, zone: usize, gpu: usize) -> Distance {
        self.from_home[self.home_of[gpu]][zone]
    }

    /// Each zone's distance from the nearest of `gpus`.
    pub fn seen_from(&self, gpus: &[GpuIndex]) -> Vec<Distance> {
        let mut homes: Vec<usize> = gpus.iter().map(|gpu| self.home_of[gpu.0]).collect();
        homes.sort_unstable();
        homes.dedup();
        let Some(first) = homes.pop() else { return vec![Distance::Unknown; self.zones] };
        let mut nearest = self.from_home[first].clone();
        for home in homes {
            for (nearest, &distance) in nearest.iter_mut().zip(&self.from_home[home]) {
                *nearest = distance.min(*nearest);
            }
        }
        nearest
    }
}

/// How far each zone is from each rank's GPUs.
pub struct RankDistances {
    /// Each rank's entry in `rows`. Ranks whose GPUs lie alike have the same.
    pub row_of: Vec<usize>,
    /// Distances by zone.
    pub rows: Vec<Vec<Distance>>,
    /// For each row, whether its ranks have a GPU at all.
    pub has_gpu: Vec<bool>,
}

impl RankDistances {
    pub fn new(distances: &Distances, gpus: &[Vec<GpuIndex>]) -> RankDistances {
        let (set_of, sets) = number_alike(gpus);
        let mut rows: Vec<Vec<Distance>> =
            sets.iter().map(|set| distances.seen_from(set)).collect();
        // Bytes are far quicker to hash.
        let key = |(row, set): (&Vec<Distance>, &&Vec<GpuIndex>)| {
            (row.iter().map(|&distance| distance as u8).collect::<Vec<u8>>(), !set.is_empty())
        };
        let (row_of_set, keys) = number_alike(rows.iter().zip(&sets).map(key));
        let mut different = vec![Vec::new(); keys.len()];
        row_of_set
            .iter()
            .zip(&mut rows)
            .for_each(|(&number, row)| different[number] = std::mem::take(row));
        RankDistances {
            row_of: set_of.into_iter().map(|set| row_of_set[set]).collect(),
            rows: different,
            has_gpu: keys.into_iter().map(|(_, has_gpu)| has_gpu).collect(),
        }
    }

    /// The distances of one rank, by zone.
    pub fn of(&self, rank: usize) -> &[Distance] {
        &self.rows[self.row_of[rank]]
    }
}

/// Where a GPU is attached.
struct Home<'a> {
    cpus: Option<&'a CpuSet>,
    numa: Option<u32>,
    socket: Option<u32>,
}

impl<'a> Home<'a> {
    fn of(cpus: Option<&'a CpuSet>, numa: Option<u32>, node: &Node) -> Home<'a> {
        let home = Home { cpus, numa, socket: None };
        let own = node.cores.iter().find(|core| home.distance(core) == Distance::Near);
        Home { socket: own.and_then(|core| core.socket), ..home }
    }

    fn distance(&self, core: &Core) -> Distance {
        let same = |a: Option<u32>, b: Option<u32>| a.zip(b).map(|(a, b)| a == b);
        match (self.cpus, same(self.numa, core.numa)) {
            (Some(own), _) if core.cpus.intersects(own) => Distance::Near,
            (Some(_), Some(true)) => Distance::Numa,
            (None, Some(true)) => Distance::Near,
            (None, None) => Distance::Unknown,
            _ if same(self.socket, core.socket) == Some(true) => Distance::Socket,
            _ => Distance::Far,
        }
    }
}
