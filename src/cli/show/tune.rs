//! `gpurun tune`: the settings of a sweep, from best to worst.

use std::borrow::Cow;

use serde::{Serialize, Serializer};

use super::document::{Document, FORMAT};
use super::text::lossy;
use super::tune_text::{command, results};
use crate::runs::Flag;
use crate::tune::{ProgramChange, Ranked, Standing, Sweep, Trial};
use crate::units::Mib;

/// A sweep, with its results so far.
#[derive(Serialize)]
pub struct TuneDocument<'a> {
    format: u32,
    /// The program and its arguments.
    program: Vec<Cow<'a, str>>,
    /// What finds a run's figure in its output; without it, the figure is the wall time.
    pattern: Option<&'a str>,
    /// Whether the highest figure is the best.
    higher_is_better: bool,
    /// Whether every run has been made.
    complete: bool,
    /// Whether another setting cannot be told from the best.
    tie: bool,
    /// How much runs of one setting typically differ, as a share, if any setting ran twice.
    noise_share: Option<f64>,
    /// Whether the settings were compared on the same GPUs, apart from their number.
    same_gpus: Option<bool>,
    /// That the program changed during the sweep, if it did.
    program_change: Option<&'a ProgramChange>,
    /// Where the results and each run's files are.
    folder: Cow<'a, str>,
    /// From best to worst.
    settings: Vec<TunedSetting<'a>>,
    #[serde(skip)]
    sweep: &'a Sweep,
}

/// A sweep under `--dry-run`. Its JSON is that of a sweep in which nothing has run yet.
#[derive(Serialize)]
#[serde(transparent)]
pub struct TuneDryRun<'a>(pub TuneDocument<'a>);

#[derive(Serialize)]
struct TunedSetting<'a> {
    /// By name, its value of each option and variable that varies; `null` where that has no
    /// meaning for it.
    #[serde(serialize_with = "as_object")]
    values: Vec<(&'a str, Option<&'a str>)>,
    /// Whether it is the one without a GPU.
    on_cpu: bool,
    /// How it did.
    result: Standing,
    /// The median figure of its runs, without the warm-ups.
    median: Option<f64>,
    /// The lowest figure.
    min: Option<f64>,
    /// The highest figure.
    max: Option<f64>,
    /// The mean utilisation of its GPUs.
    utilization_percent: Option<f64>,
    /// The most memory that a run of it had on one GPU.
    peak_memory_mib: Option<Mib>,
    /// Its options to gpurun.
    options: Vec<String>,
    /// The command that runs it, for a shell.
    command: String,
    /// Its runs, in order.
    runs: &'a [Trial],
}

/// Keeps the order in which the user gave the names. Of a variable and an option with one name,
/// the later is shown.
fn as_object<S: Serializer>(pairs: &[(&str, Option<&str>)], to: S) -> Result<S::Ok, S::Error> {
    let mut members: Vec<(&str, Option<&str>)> = Vec::new();
    for &(name, value) in pairs {
        match members.iter_mut().find(|(known, _)| *known == name) {
            Some(member) => *member = (name, value),
            None => members.push((name, value)),
        }
    }
    to.collect_map(members)
}

impl TuneDocument<'_> {
    pub fn new(sweep: &Sweep) -> TuneDocument<'_> {
        let ranking = sweep.ranking();
        TuneDocument {
            format: FORMAT,
            program: lossy(&sweep.program),
            pattern: sweep.metric.pattern().map(|pattern| pattern.as_str()),
            higher_is_better: sweep.metric.higher_is_better(),
            complete: sweep.runs_done() == sweep.runs_planned(),
            tie: ranking.ties() > 0,
            noise_share: ranking.noise.share,
            same_gpus: sweep.has_same_gpus(),
            program_change: sweep.change.as_ref(),
            folder: sweep.folder.to_string_lossy(),
            settings: ranking.places.iter().map(|place| TunedSetting::new(sweep, place)).collect(),
            sweep,
        }
    }
}

impl Document for TuneDocument<'_> {
    fn text(&self) -> String {
        results(self.sweep)
    }
}

impl Document for TuneDryRun<'_> {
    fn text(&self) -> String {
        self.0.settings.iter().map(|setting| format!("{}\n", setting.command)).collect()
    }
}

impl<'a> TunedSetting<'a> {
    fn new(sweep: &'a Sweep, &Ranked { candidate, standing }: &Ranked<'a>) -> TunedSetting<'a> {
        let (setting, summary) = (&candidate.setting, candidate.summary());
        let names = sweep.axes.iter().map(|axis| axis.name.as_str());
        TunedSetting {
            values: names.zip(setting.values.iter().map(Option::as_deref)).collect(),
            on_cpu: setting.on_cpu,
            result: standing,
            median: summary.map(|summary| summary.median),
            min: summary.map(|summary| summary.min),
            max: summary.map(|summary| summary.max),
            utilization_percent: candidate.busy(),
            peak_memory_mib: candidate.peak_memory(),
            options: setting.flags.iter().map(Flag::word).collect(),
            command: command(sweep, candidate),
            runs: &candidate.trials,
        }
    }
}
