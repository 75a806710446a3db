//! A setting with its runs.

use super::grid::Setting;
use super::statistics::Summary;
use super::trial::Trial;
use crate::units::mean;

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
}
