//! Which adapters are nearest to a GPU, or to the cores of a rank that has none.

use crate::node::{CpuSet, Device, GpuIndex, Link, Node};

/// How an adapter lies to some CPUs. The greater is the nearer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CpuNearness {
    Elsewhere,
    SameSocket,
    Next,
}

struct NicPlace {
    nic: usize,
    /// The CPUs next to it.
    cpus: CpuSet,
    /// All CPUs of their sockets.
    sockets: CpuSet,
}

impl NicPlace {
    fn nearness(&self, cpus: &CpuSet) -> CpuNearness {
        if cpus.intersects(&self.cpus) {
            CpuNearness::Next
        } else if cpus.intersects(&self.sockets) {
            CpuNearness::SameSocket
        } else {
            CpuNearness::Elsewhere
        }
    }
}

/// Where the adapters of one network are.
pub struct NicPlaces<'a> {
    node: &'a Node,
    places: Vec<NicPlace>,
}

impl NicPlaces<'_> {
    pub fn new<'a>(node: &'a Node, nics: &[usize]) -> NicPlaces<'a> {
        let sockets = node.cpus_by(|core| core.socket);
        let place = |&nic: &usize| {
            let cpus = node.nics[nic].cpus.clone().unwrap_or_else(|| cpus_of_near_gpus(node, nic));
            let own = sockets.iter().map(|(_, all)| all).filter(|all| all.intersects(&cpus));
            NicPlace { nic, sockets: CpuSet::union(own), cpus }
        };
        NicPlaces { node, places: nics.iter().map(place).collect() }
    }

    pub fn nearest_to_gpu(&self, gpu: GpuIndex) -> Vec<usize> {
        let cpus = self.node.gpu(gpu).cpus.clone().unwrap_or_default();
        self.best_by(|place| {
            let by_cpus = place.nearness(&cpus);
            let likely = if by_cpus == CpuNearness::Next { Link::Node } else { Link::Sys };
            let link = self.node.links.get(Device::Gpu(gpu), Device::Nic(place.nic));
            (link.unwrap_or(likely).strength(), by_cpus)
        })
    }

    pub fn nearest_to_cpus(&self, cpus: &CpuSet) -> Vec<usize> {
        self.best_by(|place| place.nearness(cpus))
    }

    /// The fastest of the nearest.
    fn best_by<N: Ord + Copy>(&self, nearness: impl Fn(&NicPlace) -> N) -> Vec<usize> {
        let merit = |place: &NicPlace| (nearness(place), self.node.nics[place.nic].gbps());
        let merits: Vec<_> = self.places.iter().map(merit).collect();
        let best = merits.iter().max();
        let places = self.places.iter().zip(&merits);
        places.filter(|(_, merit)| Some(*merit) == best).map(|(place, _)| place.nic).collect()
    }
}

/// nvidia-smi's table gives no CPUs for an adapter, so it has those of the GPUs on its NUMA node.
fn cpus_of_near_gpus(node: &Node, nic: usize) -> CpuSet {
    let is_near = |&gpu: &GpuIndex| {
        node.links.strength(Device::Gpu(gpu), Device::Nic(nic)) >= Link::Node.strength()
    };
    CpuSet::union(node.gpu_indices().filter(is_near).filter_map(|gpu| node.gpu(gpu).cpus.as_ref()))
}
