//! The values of a GPU that change: its memory, its load and its processes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::kfd::KfdGpu;
use crate::node::{Gpu, GpuProcess};
use crate::sys::{read_number, read_value};
use crate::units::Mib;

/// A GPU with the way to read it again.
#[derive(Clone)]
pub struct AmdGpu {
    pub kfd: KfdGpu,
    /// Its card's folder in `/sys`.
    pub card: PathBuf,
    /// What does not change.
    pub gpu: Gpu,
}

impl AmdGpu {
    /// The GPU as it is now, but see [`share_main_memory`].
    pub fn read(&self) -> Gpu {
        // In this order, memory that a neighbour takes in between counts twice and is not missed.
        let processes = self.kfd.processes();
        let unused = self.unused_memory(processes.as_deref());
        let used = self.gpu.total.zip(unused).map(|(total, unused)| Mib(total.0 - unused.0));
        Gpu {
            free: unused,
            busy: self.busy(),
            unlisted: processes.is_none().then(|| used.unwrap_or_default()),
            processes: processes.unwrap_or_default(),
            ..self.gpu.clone()
        }
    }

    /// The part of its memory that nothing on the GPU holds. It is never more than the total.
    pub fn unused_memory(&self, processes: Option<&[GpuProcess]>) -> Option<Mib> {
        let total = self.gpu.total?;
        let without = |used: Mib| Mib(total.0.saturating_sub(used.0));
        // The card's own count also has what a display uses, and it costs less than the ioctl.
        if self.gpu.part.is_none()
            && !self.gpu.integrated
            && let Some(bytes) = read_number(self.card.join("mem_info_vram_used"))
        {
            return Some(without(Mib::from_bytes(bytes)));
        }
        let available = self.kfd.available_memory().map(Mib::from_bytes);
        available.filter(|&available| available <= total).or_else(|| {
            let held = Mib::sum(processes?.iter().filter_map(|process| process.used));
            Some(without(held.unwrap_or_default()))
        })
    }

    /// The load of the whole card.
    pub fn busy(&self) -> Option<u32> {
        if self.is_asleep() {
            return Some(0);
        }
        read_number(self.card.join("gpu_busy_percent")).filter(|&percent| percent <= 100)
    }

    /// Reading a sensor of a card that sleeps would wake it.
    pub fn is_asleep(&self) -> bool {
        read_value(self.card.join("power/runtime_status")).as_deref() == Some("suspended")
    }
}

/// Programs on the CPU take an APU's memory too. So the APUs and partitions of a NUMA node have no
/// more free together than the node has, and each bears its share of any lack.
pub fn share_main_memory(gpus: &mut [Gpu]) {
    let nodes: BTreeSet<Option<u32>> =
        gpus.iter().filter(|gpu| gpu.integrated).map(|gpu| gpu.numa).collect();
    for numa in nodes {
        let Some(main) = free_main_memory(numa) else { continue };
        let sharers = gpus.iter_mut().filter(|gpu| gpu.integrated && gpu.numa == numa);
        scale_down(sharers.filter_map(|gpu| gpu.free.as_mut()).collect(), main);
    }
}

fn scale_down(sizes: Vec<&mut Mib>, most: Mib) {
    let sum: u128 = sizes.iter().map(|size| u128::from(size.0)).sum();
    if sum > u128::from(most.0) {
        sizes
            .into_iter()
            .for_each(|size| size.0 = (u128::from(size.0) * u128::from(most.0) / sum) as u64);
    }
}

/// What a NUMA node, or else the machine, has free or would free by dropping cached files.
fn free_main_memory(numa: Option<u32>) -> Option<Mib> {
    let of_node = |node| read_value(format!("/sys/devices/system/node/node{node}/meminfo"));
    free_in(&numa.and_then(of_node).or_else(|| read_value("/proc/meminfo"))?)
}

fn free_in(meminfo: &str) -> Option<Mib> {
    let kib = |name: &str| {
        let mut words = meminfo.split_whitespace().skip_while(|word| *word != name);
        words.nth(1)?.parse::<u64>().ok()
    };
    let cached: u64 = ["Active(file):", "Inactive(file):"].into_iter().filter_map(kib).sum();
    Some(Mib((kib("MemFree:")? + cached) / 1024))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_bear_a_lack_of_main_memory_in_proportion() {
        let scaled = |most| {
            let mut sizes = [Mib(20), Mib(0), Mib(10)];
            scale_down(sizes.iter_mut().collect(), Mib(most));
            sizes.map(|size| size.0)
        };
        assert_eq!((scaled(40), scaled(15)), ([20, 0, 10], [10, 0, 5]));
    }

    #[test]
    fn cached_files_count_as_free_main_memory() {
        let node = "Node 1 MemTotal: 9000000 kB\nNode 1 MemFree: 1048576 kB\nNode 1 Active: 7 kB\n\
                    Node 1 Active(file): 1024 kB\nNode 1 Inactive(file): 2048 kB";
        assert_eq!(free_in(node), Some(Mib(1027)));
        assert_eq!(free_in("MemTotal: 5 kB"), None);
    }
}
