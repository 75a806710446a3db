//! Applies the rules to a run, in order.

use super::figures::{RunFigures, SHORTEST};
use super::folder::RecordedRun;
use super::phrases::utilisation;
use super::{gaps, gpu_side, idleness};
use crate::finding::Finding;
use crate::finding::Severity::Note;
use crate::units::elapsed;

/// A run, judged.
pub struct RunReport<'a> {
    pub run: &'a RecordedRun,
    pub figures: RunFigures<'a>,
    /// There is at least one, and the first is the verdict.
    pub findings: Vec<Finding>,
    /// What was not measured, and why.
    pub gaps: Vec<String>,
}

impl RunReport<'_> {
    pub fn of(run: &RecordedRun) -> RunReport<'_> {
        let figures = RunFigures::of(run.recordings().collect());
        let gaps = gaps::of(&figures, &run.unreadable);
        RunReport { run, findings: findings(&figures), gaps, figures }
    }

    /// The finding that matters most.
    pub fn verdict(&self) -> &Finding {
        &self.findings[0]
    }
}

fn findings(run: &RunFigures) -> Vec<Finding> {
    if run.seconds < SHORTEST {
        let finding = Note
            .of("too-short", "the run is too short to judge")
            .seen(format!("it took {}", elapsed(run.seconds)))
            .fix("run a case that takes a minute or more");
        return vec![finding];
    }
    if let Some(finding) = gpu_side::never_used(run) {
        return [finding].into_iter().chain(gpu_side::strangers(run)).collect();
    }
    let rules = [
        gpu_side::wrong_gpu,
        gpu_side::idle_ranks,
        gpu_side::strangers,
        gpu_side::throttled,
        idleness::explain,
        gpu_side::uneven,
        gpu_side::time_sliced,
        gpu_side::memory_full,
    ];
    let mut findings: Vec<Finding> = rules.iter().filter_map(|rule| rule(run)).collect();
    if findings.iter().all(|finding| finding.severity == Note) {
        findings.insert(0, nothing_wrong(run));
    }
    findings.sort_by_key(|finding| finding.severity);
    findings
}

fn nothing_wrong(run: &RunFigures) -> Finding {
    if run.busy().is_none() {
        return Note
            .of("unknown", "nothing stands out, but the GPU's utilisation is not known")
            .fix("profile one rank with nsys");
    }
    let subject = if run.gpus.len() == 1 { "the GPU is" } else { "the GPUs are" };
    Note.of("healthy", format!("{subject} busy, and all is well")).seen(utilisation(run))
}
