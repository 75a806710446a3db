//! Main boards whose GPUs are nearer to some cores than their firmware says.

use super::{CpuSet, PciAddress};

/// The board of Frontier, LUMI and Tioga. Each GPU is wired to one L3 cache, which is half of the
/// NUMA node that Linux reports.
const BARD_PEAK: &str = "HPE CRAY EX235A";
/// The PCI bus of the GPU at each of its caches, in the order of the cores.
const BUS_OF_CACHE: [u8; 8] = [0xd1, 0xd6, 0xc9, 0xce, 0xd9, 0xde, 0xc1, 0xc6];
const CORES_PER_CACHE: usize = 8;
const CORES: usize = 64;

/// Those of `reported` that the GPU at `address` is wired to, if more is known of this board.
pub fn nearest_cpus(board: &str, address: PciAddress, reported: &CpuSet) -> Option<CpuSet> {
    if board != BARD_PEAK {
        return None;
    }
    let cache = BUS_OF_CACHE.iter().position(|&bus| bus == address.bus())?;
    let is_on_cache = |cpu: &u32| *cpu as usize % CORES / CORES_PER_CACHE == cache;
    Some(reported.iter().filter(is_on_cache).collect::<CpuSet>()).filter(|cpus| !cpus.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_of_frontier_has_one_cache_of_its_numa_node() {
        let near = |board, address: &str, cpus: &str| {
            let cpus = nearest_cpus(board, address.parse().unwrap(), &cpus.parse().unwrap());
            cpus.map(|cpus| cpus.to_string())
        };
        assert_eq!(near(BARD_PEAK, "c6:00.0", "48-63,112-127").unwrap(), "56-63,120-127");
        assert_eq!(near(BARD_PEAK, "d1:00.0", "0-15").unwrap(), "0-7");
        assert_eq!(near(BARD_PEAK, "03:00.0", "0-15"), None);
        assert_eq!(near("H12DSG", "d1:00.0", "0-15"), None);
    }
}
