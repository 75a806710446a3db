//! Cutting a recording down to what a verdict needs, so that thousands fit in memory.
//!
//! The rules see only summaries. What one of them needs of a timeline is worked out here.

use super::recording::{GpuRecord, LoaderRecord, RankRecord, Recording};
use super::series::Series;
use super::threads::PackedThreads;
use crate::units::mean;

impl Recording {
    /// Drops its timelines and its node, which are most of its size.
    pub fn summarise(&mut self) {
        self.node = String::new();
        self.gpus.iter_mut().for_each(summarise_gpu);
        self.ranks.iter_mut().for_each(summarise_rank);
        // A copy has no spare room, and leaves none between the recordings that are kept.
        *self = self.clone();
    }
}

fn summarise_gpu(gpu: &mut GpuRecord) {
    if let Some(share) = gpu.throttled.mean() {
        let held = gpu.throttled.points().filter(|&(_, held)| held >= share * 0.99);
        gpu.held_clock_mhz = mean(held.filter_map(|(time, _)| gpu.clock_mhz.at(time)));
    }
    let GpuRecord {
        busy, memory_mib, power_w, clock_mhz, to_gpu_mbs, from_gpu_mbs, throttled, ..
    } = gpu;
    let all = [busy, memory_mib, power_w, clock_mhz, to_gpu_mbs, from_gpu_mbs, throttled];
    all.into_iter().for_each(Series::summarise);
}

fn summarise_rank(rank: &mut RankRecord) {
    rank.packed_threads = PackedThreads::of(&std::mem::take(&mut rank.threads));
    let RankRecord { cores, kernel, busiest, queued, blocked, io_mbs, memory_mib, .. } = rank;
    let all = [cores, kernel, busiest, queued, blocked, io_mbs, memory_mib];
    all.into_iter().for_each(Series::summarise);
    if let Some(loader) = rank.loader.as_deref_mut() {
        let LoaderRecord { workers, cores, queued, blocked, starved, starting, .. } = loader;
        [workers, cores, queued, blocked, starved, starting]
            .into_iter()
            .for_each(Series::summarise);
    }
}
