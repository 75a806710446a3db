//! A node and its cores.

use serde::{Deserialize, Serialize};

use super::{Device, Gpu, GpuIndex, Link, Links, Nic, Vendor};
use crate::sys::CpuSet;

/// The most GPUs, and the most NICs, that a node may have.
pub const MAX_GPUS: usize = 256;

/// A snapshot of one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Its host name.
    pub name: Option<String>,
    /// Its cores, socket by socket, in the order that hwloc and Slurm number them.
    pub cores: Vec<Core>,
    /// Its GPUs in PCI order. A divided card appears as its slices, partitions or tiles.
    pub gpus: Vec<Gpu>,
    /// Its RDMA network adapters.
    pub nics: Vec<Nic>,
    /// How GPUs and NICs reach each other.
    pub links: Links,
    /// What the reader inferred or doubted.
    pub warnings: Vec<String>,
}

/// A physical core.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Core {
    /// Its hardware threads.
    pub cpus: CpuSet,
    /// Its socket.
    pub socket: Option<u32>,
    /// Its NUMA node.
    pub numa: Option<u32>,
    /// Which L3 cache it uses.
    pub l3: Option<u32>,
    /// Whether it is known to be an efficiency core, beside faster ones.
    #[serde(default)]
    pub slow: bool,
}

impl Node {
    /// All its CPUs.
    pub fn cpus(&self) -> CpuSet {
        CpuSet::union(self.cores.iter().map(|core| &core.cpus))
    }

    /// The GPU with this index.
    pub fn gpu(&self, index: GpuIndex) -> &Gpu {
        &self.gpus[index.0]
    }

    /// The indices of all GPUs.
    pub fn gpu_indices(&self) -> impl Iterator<Item = GpuIndex> + Clone + use<> {
        (0..self.gpus.len()).map(GpuIndex)
    }

    /// The indices of one vendor's GPUs.
    pub fn gpus_of(&self, vendor: Vendor) -> Vec<GpuIndex> {
        self.gpu_indices().filter(|&gpu| self.gpu(gpu).vendor == vendor).collect()
    }

    /// Some GPUs, with the neighbouring partitions or tiles of each card together.
    pub fn cards<'a>(&self, gpus: &'a [GpuIndex]) -> Vec<&'a [GpuIndex]> {
        gpus.chunk_by(|&a, &b| self.gpu(a).is_continued_by(self.gpu(b))).collect()
    }

    /// Links the parts of each card with each other, where no link is known.
    pub fn link_parts(&mut self) {
        let all: Vec<GpuIndex> = self.gpu_indices().collect();
        for card in self.cards(&all) {
            for (&a, &b) in card.iter().flat_map(|a| card.iter().map(move |b| (a, b))) {
                if self.links.get(Device::Gpu(a), Device::Gpu(b)).is_none() {
                    self.links.set(Device::Gpu(a), Device::Gpu(b), Link::Same);
                }
            }
        }
    }

    /// The GPUs and then the NICs, as `nvidia-smi topo -m` lists them.
    pub fn devices(&self) -> Vec<Device> {
        self.gpu_indices().map(Device::Gpu).chain((0..self.nics.len()).map(Device::Nic)).collect()
    }

    /// The CPUs of each socket, NUMA node or cache that `part` names, in the order of the cores.
    pub fn cpus_by(&self, part: impl Fn(&Core) -> Option<u32>) -> Vec<(u32, CpuSet)> {
        let mut parts: Vec<(u32, Vec<&CpuSet>)> = Vec::new();
        for core in &self.cores {
            let Some(id) = part(core) else { continue };
            match parts.iter_mut().rfind(|(known, _)| *known == id) {
                Some((_, sets)) => sets.push(&core.cpus),
                None => parts.push((id, vec![&core.cpus])),
            }
        }
        parts.into_iter().map(|(id, sets)| (id, CpuSet::union(sets))).collect()
    }

    /// The one NUMA node that holds all of `cpus`.
    pub fn numa_of(&self, cpus: &CpuSet) -> Option<u32> {
        let mut nodes =
            self.cores.iter().filter(|core| core.cpus.intersects(cpus)).map(|core| core.numa);
        let first = nodes.next()??;
        nodes.all(|numa| numa == Some(first)).then_some(first)
    }
}

/// Of NUMA nodes with their CPUs, the home of a core. Nodes of GPU or high-bandwidth memory may
/// claim its CPUs too; they claim more CPUs, or come later in the numbering.
pub fn home_node(nodes: &[(u32, CpuSet)], core: &CpuSet) -> Option<u32> {
    let holders = nodes.iter().filter(|(_, cpus)| core.intersects(cpus));
    holders.min_by_key(|(id, cpus)| (cpus.len(), *id)).map(|(id, _)| *id)
}
