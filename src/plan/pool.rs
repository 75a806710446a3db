//! The cores that the job may use, and how far each is from each GPU.

use serde::{Deserialize, Serialize};

use super::groups::group_by;
use super::input::{Bind, Neighbours, Policy, RankResources};
use crate::node::{Core, CpuSet, Gpu, GpuIndex, Node};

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
    /// The node does not say.
    #[default]
    Unknown,
    /// Anywhere else.
    Far,
}

impl Distance {
    /// Each step outweighs any number of later ones on a cycle of the flow.
    pub(super) fn penalty(self) -> i64 {
        match self {
            Distance::Near => 0,
            Distance::Numa => 1 << 24,
            Distance::Socket => (1 << 24) + (1 << 12),
            Distance::Unknown | Distance::Far => (1 << 24) + (1 << 12) + 1,
        }
    }
}

pub struct PoolCore<'a> {
    pub core: &'a Core,
    /// How many of its hardware threads are in the pool.
    pub threads: usize,
    /// Its entry in [`Pool::zones`].
    pub zone: usize,
    /// The masks that reach it.
    pub masks: Vec<usize>,
    /// How many ranks of other jobs have claimed it.
    pub taken: usize,
}

/// The CPUs that some of the ranks may use.
pub struct PoolMask {
    pub cpus: CpuSet,
    /// Its entries in [`Pool::cores`].
    pub cores: Vec<usize>,
    pub ranks: usize,
}

pub struct Pool<'a> {
    pub cores: Vec<PoolCore<'a>>,
    /// Cores that lie alike form a zone; this is each zone's distance from each GPU.
    zones: Vec<Vec<Distance>>,
    pub masks: Vec<PoolMask>,
    /// Each rank's entry in `masks`.
    pub mask_of: Vec<usize>,
}

impl<'a> Pool<'a> {
    pub fn new(
        node: &'a Node,
        ranks: &[RankResources],
        policy: &Policy,
        neighbours: &Neighbours,
    ) -> Pool<'a> {
        let arrived = group_by(ranks.iter().map(|rank| &rank.cpus).zip(0..));
        let all = CpuSet::union(arrived.iter().map(|(cpus, _)| *cpus));
        let groups = if policy.bind == Bind::Deal {
            vec![(&all, (0..ranks.len()).collect())]
        } else {
            arrived
        };

        let mut cores = Vec::new();
        let mut core_of =
            vec![None; all.ranges().last().map_or(0, |range| *range.end() as usize + 1)];
        for core in node.cores.iter().filter(|core| core.cpus.intersects(&all)) {
            let mut threads = 0;
            for cpu in core.cpus.iter().filter(|&cpu| all.contains(cpu)) {
                core_of[cpu as usize] = Some(cores.len());
                threads += 1;
            }
            cores.push(PoolCore { core, threads, zone: 0, masks: Vec::new(), taken: 0 });
        }
        let cores_in = |cpus: &CpuSet| {
            let mut found: Vec<usize> =
                cpus.iter().filter_map(|cpu| *core_of.get(cpu as usize)?).collect();
            found.sort_unstable();
            found.dedup();
            found
        };
        if policy.cores.is_some() {
            neighbours.cpus.iter().flat_map(cores_in).for_each(|core| cores[core].taken += 1);
        }
        let (mut masks, mut mask_of) = (Vec::new(), vec![0; ranks.len()]);
        for (mask, (cpus, members)) in groups.into_iter().enumerate() {
            masks.push(PoolMask {
                cpus: cpus.clone(),
                cores: cores_in(cpus),
                ranks: members.len(),
            });
            masks[mask].cores.iter().for_each(|&core| cores[core].masks.push(mask));
            members.into_iter().for_each(|rank: usize| mask_of[rank] = mask);
        }

        let homes: Vec<Home> = node.gpus.iter().map(|gpu| Home::of(gpu, node)).collect();
        let distances =
            |core: &PoolCore| homes.iter().map(|home| home.distance(core.core)).collect::<Vec<_>>();
        let (zones, members): (Vec<_>, Vec<_>) =
            group_by(cores.iter().map(distances).zip(0..)).into_iter().unzip();
        for (zone, members) in members.into_iter().enumerate() {
            members.into_iter().for_each(|core: usize| cores[core].zone = zone);
        }
        Pool { cores, zones, masks, mask_of }
    }

    /// The distance of a zone from the nearest of `gpus`.
    pub fn zone_distance(&self, zone: usize, gpus: &[GpuIndex]) -> Distance {
        gpus.iter().map(|gpu| self.zones[zone][gpu.0]).min().unwrap_or_default()
    }

    /// The distance of the farthest of `cores`.
    pub fn distance(&self, cores: &[usize], gpus: &[GpuIndex]) -> Distance {
        cores
            .iter()
            .map(|&core| self.zone_distance(self.cores[core].zone, gpus))
            .max()
            .unwrap_or_default()
    }

    pub fn mask(&self, rank: usize) -> &PoolMask {
        &self.masks[self.mask_of[rank]]
    }
}

/// Where a GPU is attached.
struct Home<'a> {
    gpu: &'a Gpu,
    socket: Option<u32>,
}

impl<'a> Home<'a> {
    fn of(gpu: &'a Gpu, node: &Node) -> Home<'a> {
        let home = Home { gpu, socket: None };
        let own = node.cores.iter().find(|core| home.distance(core) == Distance::Near);
        Home { gpu, socket: own.and_then(|core| core.socket) }
    }

    fn distance(&self, core: &Core) -> Distance {
        let same = |a: Option<u32>, b: Option<u32>| a.zip(b).map(|(a, b)| a == b);
        match (&self.gpu.cpus, same(self.gpu.numa, core.numa)) {
            (Some(own), _) if core.cpus.intersects(own) => Distance::Near,
            (Some(_), Some(true)) => Distance::Numa,
            (None, Some(true)) => Distance::Near,
            (None, None) => Distance::Unknown,
            _ if same(self.socket, core.socket) == Some(true) => Distance::Socket,
            _ => Distance::Far,
        }
    }
}
