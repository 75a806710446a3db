//! Applies the rules to a run, in order.

use super::figures::{RunFigures, RunState, SHORTEST};
use super::folder::RecordedRun;
use super::phrases::{a_few, utilisation};
use super::{gaps, gpu_side, idleness, loader, memory, standstill};
use crate::finding::Finding;
use crate::finding::Severity::{Note, Warning};
use crate::sample::Recording;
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

pub fn findings(run: &RunFigures) -> Vec<Finding> {
    match (not_saved(run), run.seconds < SHORTEST) {
        (Some(finding), true) => vec![finding],
        (None, true) => vec![too_short(run)],
        (Some(finding), false) => {
            // The first part of a run can show a fault, but not that there was none.
            let faults = of_recorded_time(run).into_iter().filter(|found| found.severity != Note);
            [finding].into_iter().chain(faults).collect()
        }
        (None, false) => of_recorded_time(run),
    }
}

fn not_saved(run: &RunFigures) -> Option<Finding> {
    let evidence = |recording: &&Recording| {
        let failure = recording.unsaved.as_ref()?;
        Some(format!(
            "{} could not write its file ({}), which holds only the first {} of {}",
            recording.host,
            failure.cause,
            elapsed(recording.seconds),
            elapsed(failure.seconds)
        ))
    };
    let evidence = a_few(run.recordings.iter().filter_map(evidence));
    if evidence.is_empty() {
        return None;
    }
    let finding = Warning
        .of("not-saved", "the recording could not be saved, so the whole run cannot be judged");
    Some(
        Finding { evidence, ..finding }
            .fix("make room in the report's folder, or name another with --report=DIR"),
    )
}

fn too_short(run: &RunFigures) -> Finding {
    let time = elapsed(run.seconds);
    if run.state() == RunState::Running {
        Note.of("too-short", "the job is still running, and it is too early to judge")
            .seen(format!("{time} have been recorded so far"))
            .fix("ask again in a minute")
    } else if run.state() == RunState::Watched {
        Note.of("too-short", "the watch is too short to judge")
            .seen(format!("it took {time}"))
            .fix("watch for longer, as with --for 30s")
    } else if run.is_watch() {
        Note.of("too-short", "the job ended too soon after the watch began to be judged")
            .seen(format!("it was watched for {time}"))
            .fix("to record a whole run, start it with gpurun --report")
    } else if run.recordings.iter().all(|recording| recording.finished) {
        Note.of("too-short", "the run is too short to judge")
            .seen(format!("it took {time}"))
            .fix("run a case that takes a minute or more")
    } else {
        Note.of("too-short", "too little of the run was recorded to judge it")
            .seen(format!("the recording holds only its first {time}"))
            .fix("see whether the job failed or was killed, and whether the report's disk is full")
    }
}

fn of_recorded_time(run: &RunFigures) -> Vec<Finding> {
    if let Some(finding) = gpu_side::never_used(run) {
        return [finding].into_iter().chain(gpu_side::strangers(run)).collect();
    }
    let rules = [
        gpu_side::wrong_gpu,
        gpu_side::idle_ranks,
        gpu_side::spare_gpus,
        gpu_side::strangers,
        gpu_side::throttled,
        idleness::explain,
        gpu_side::uneven,
        gpu_side::time_sliced,
        memory::full,
        memory::request_too_low,
        memory::request_too_high,
        standstill::failed,
    ];
    let mut findings: Vec<Finding> = rules.iter().filter_map(|rule| rule(run)).collect();
    if findings.iter().any(|finding| finding.id == idleness::CROWDED) {
        // Free cores alone would not feed the GPU.
        findings.extend(loader::missing(run));
    }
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
