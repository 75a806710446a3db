//! From the ranks' cores to their CPUs.

use crate::node::CpuSet;
use crate::plan::pool::Pool;

/// Each rank's CPUs, given the ranks on each core. Ranks that share a core divide its hardware threads.
pub fn deal(pool: &Pool, users: &[Vec<usize>], one_per_core: bool) -> Vec<CpuSet> {
    let mut cpus = vec![Vec::new(); pool.mask_of.len()];
    for (core, users) in pool.cores.iter().zip(users).filter(|(_, users)| !users.is_empty()) {
        let mut threads: Vec<(usize, u32)> = core.core.cpus.iter().map(|cpu| (0, cpu)).collect();
        let rounds = if one_per_core { 1 } else { threads.len() };
        for round in 0..rounds {
            for &rank in users {
                let least_used =
                    threads.iter_mut().filter(|(_, cpu)| pool.cpus(rank).contains(*cpu)).min();
                if let Some((count, cpu)) = least_used
                    && (round == 0 || *count == 0)
                {
                    *count += 1;
                    cpus[rank].push(*cpu);
                }
            }
            if threads.iter().all(|&(count, _)| count > 0) {
                break;
            }
        }
    }
    cpus.into_iter().map(CpuSet::from_iter).collect()
}

/// The CPUs of a rank that keeps its whole mask: all of it, or the first that it has of each core.
pub fn of_whole_mask(pool: &Pool, rank: usize, one_per_core: bool) -> CpuSet {
    let mask = pool.cpus(rank);
    if !one_per_core {
        return mask.clone();
    }
    let first = |&core: &usize| pool.cores[core].core.cpus.iter().find(|&cpu| mask.contains(cpu));
    pool.mask(rank).cores.iter().filter_map(first).collect()
}
