//! The GPUs that the runs of a sweep have had, and keeping later runs on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::node::{GpuIndex, GpuKey, favoured};
use crate::report::RunFigures;
use crate::runs::Flag;

/// One GPU of a run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct UsedGpu {
    pub host: String,
    /// Its number in `gpurun topo`.
    pub index: GpuIndex,
    /// Its UUID, or its address if it is not NVIDIA's.
    pub id: GpuKey,
}

pub type UsedGpus = BTreeSet<UsedGpu>;

/// The GPUs that a run was given, or was seen on.
pub fn used_by(run: &RunFigures) -> UsedGpus {
    let gpus = run.gpus.iter().map(|gpu| UsedGpu {
        host: gpu.recording.host.clone(),
        index: gpu.record.index,
        id: gpu.record.address.clone().unwrap_or_else(|| (&gpu.record.uuid).into()),
    });
    gpus.collect()
}

/// Whether of any two sets, one has all the GPUs of the other.
pub fn are_nested<'a>(sets: impl Iterator<Item = &'a UsedGpus>) -> bool {
    let mut sets: Vec<&UsedGpus> = sets.collect();
    sets.sort_by_key(|set| set.len());
    sets.windows(2).all(|pair| pair[0].is_subset(pair[1]))
}

/// The GPUs in the order in which runs first had them. There is a list for each value of `--prefer`,
/// since a sweep over that option compares the ways of choosing them.
#[derive(Default)]
pub struct FavouredGpus(BTreeMap<Option<String>, Vec<UsedGpu>>);

fn preference(flags: &[Flag]) -> Option<String> {
    flags.iter().rfind(|flag| flag.name == "prefer")?.value.clone()
}

impl FavouredGpus {
    /// Notes the GPUs of a run with these options.
    pub fn add(&mut self, flags: &[Flag], gpus: &UsedGpus) {
        let list = self.0.entry(preference(flags)).or_default();
        let known: UsedGpus = list.iter().cloned().collect();
        list.extend(gpus.difference(&known).cloned());
    }

    /// The option that asks a run with these options to take them again.
    pub fn flag(&self, flags: &[Flag]) -> Option<Flag> {
        let list = self.0.get(&preference(flags)).filter(|list| !list.is_empty())?;
        let value = favoured::value(list.iter().map(|gpu| (gpu.host.as_str(), &gpu.id)));
        Some(Flag::with("set", format!("{}={value}", favoured::VARIABLE)))
    }
}
