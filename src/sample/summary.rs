//! Cutting a recording down to what a verdict needs, so that thousands fit in memory.
//!
//! The rules see only summaries. What one of them needs of a timeline is worked out here.

use std::collections::HashMap;
use std::sync::Arc;

use super::recording::{GpuRecord, LoaderRecord, RankRecord, Recording};
use super::series::Series;
use crate::units::mean;

impl Recording {
    /// Drops its timelines, its node and its lists of threads, which are most of its size.
    pub fn summarise(&mut self) {
        self.node = String::new();
        self.gpus.iter_mut().for_each(summarise_gpu);
        self.ranks.iter_mut().for_each(summarise_rank);
        summarise_threads(&mut self.ranks);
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

/// The ranks mostly run one program, so their busiest threads share one copy of its name.
fn summarise_threads(ranks: &mut [RankRecord]) {
    let mut names: HashMap<String, Arc<str>> = HashMap::new();
    for rank in ranks {
        if let Some(thread) = std::mem::take(&mut rank.threads).into_iter().next() {
            let name = names.entry(thread.name).or_insert_with_key(|name| name.as_str().into());
            rank.busiest_thread = Some((thread.id, name.clone()));
        }
    }
}
