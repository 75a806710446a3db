//! A setting with its runs.

use super::gpus::UsedGpus;
use super::grid::Setting;
use super::statistics::Summary;
use super::trial::Trial;
use crate::units::{Mib, mean};

/// One of the settings that a sweep compares.
pub struct Candidate {
    pub setting: Setting,
    pub trials: Vec<Trial>,
}

impl Candidate {
    fn counted(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| !trial.warm_up && trial.value.is_some())
    }

    /// The run that failed. A setting is not run again after one.
    pub fn failure(&self) -> Option<&Trial> {
        self.trials.iter().find(|trial| trial.failure.is_some())
    }

    /// The figures of the runs that count, if there are any.
    pub fn summary(&self) -> Option<Summary> {
        Summary::of(&self.counted().filter_map(|trial| trial.value).collect::<Vec<_>>())
    }

    /// The mean utilisation of its GPUs, in percent.
    pub fn busy(&self) -> Option<f64> {
        mean(self.counted().filter_map(|trial| trial.utilization_percent))
    }

    /// The most memory that a run of it had on one GPU. A run that failed counts too, since that is
    /// often why.
    pub fn peak_memory(&self) -> Option<Mib> {
        self.trials.iter().filter_map(|trial| trial.peak_memory_mib).max()
    }

    /// An upper bound for that, where the driver does not tell whose the memory is. In a run of
    /// less than a second it has hardly been asked.
    pub fn peak_used(&self) -> Option<Mib> {
        let sampled = self.trials.iter().filter(|trial| trial.seconds >= 1.0);
        sampled.filter_map(|trial| trial.peak_used_mib).max()
    }

    /// Whether each run that counts has told which GPUs it had.
    pub fn knows_its_gpus(&self) -> bool {
        self.setting.on_cpu || self.counted().all(|trial| trial.gpus.is_some())
    }

    /// The different sets of GPUs that the runs which count have had, as far as that is known.
    pub fn gpu_sets(&self) -> Vec<&UsedGpus> {
        let mut sets: Vec<_> = self.counted().filter_map(|trial| trial.gpus.as_ref()).collect();
        sets.sort();
        sets.dedup();
        sets
    }
}
