//! From a run's recordings to what held it back. `docs/reports.md` lists each finding's rule.

mod figures;
mod folder;
mod gaps;
mod gpu_side;
mod idleness;

pub use figures::{Gpu, RankFigures};
pub use folder::{Run, leads};

use crate::finding::{Finding, Severity};
use crate::sample::{JobRecord, Recording};
use crate::sys::IdSet;
use crate::units::{elapsed, mean, percent};

/// A run of fewer seconds is mostly its start.
const SHORTEST: f64 = 3.0;
/// A GPU with this utilisation is busy.
const BUSY: f64 = 70.0;

/// A run, judged.
pub struct Report<'a> {
    pub run: &'a Run,
    pub job: &'a JobRecord,
    /// When its first node began, in seconds since 1970, and the longest recording's length.
    pub started: f64,
    pub seconds: f64,
    pub gpus: Vec<Gpu<'a>>,
    pub ranks: Vec<RankFigures<'a>>,
    /// There is at least one, and the first is the verdict.
    pub findings: Vec<Finding>,
    /// What was not measured, and why.
    pub gaps: Vec<String>,
}

impl Report<'_> {
    pub fn of(run: &Run) -> Report<'_> {
        let recordings: Vec<&Recording> = run.parts.iter().map(|part| &part.recording).collect();
        let (gpus, ranks) = figures::gather(&recordings);
        let mut report = Report {
            job: &recordings[0].job,
            started: recordings.iter().map(|part| part.started).fold(f64::MAX, f64::min),
            seconds: recordings.iter().map(|part| part.seconds).fold(0.0, f64::max),
            findings: Vec::new(),
            gaps: Vec::new(),
            run,
            gpus,
            ranks,
        };
        (report.findings, report.gaps) = (report.judge(), gaps::of(&report));
        report
    }

    /// The mean utilisation of the job's GPUs, in percent.
    pub fn busy(&self) -> Option<f64> {
        mean(self.gpus.iter().filter_map(Gpu::busy))
    }

    /// Whether every rank was recorded to its end.
    pub fn is_complete(&self) -> bool {
        self.ranks.len() >= self.job.ranks
            && self.run.parts.iter().all(|part| part.recording.finished)
    }

    fn judge(&self) -> Vec<Finding> {
        if self.seconds < SHORTEST {
            let finding = Severity::Note.of("too-short", "the run is too short to judge");
            return vec![
                finding
                    .seen(format!("it took {}", elapsed(self.seconds)))
                    .fix("run a case that takes a minute or more"),
            ];
        }
        if let Some(finding) = gpu_side::never_used(self) {
            return [finding].into_iter().chain(gpu_side::strangers(self)).collect();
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
        let mut findings: Vec<Finding> = rules.iter().filter_map(|rule| rule(self)).collect();
        if findings.iter().all(|finding| finding.severity == Severity::Note) {
            let verdict = match self.busy() {
                Some(_) => Severity::Note
                    .of("healthy", "the GPU is busy, and all is well")
                    .seen(self.utilisation()),
                None => Severity::Note
                    .of("unknown", "nothing stands out, but the GPU's utilisation is not known")
                    .fix("profile one rank with nsys"),
            };
            findings.insert(0, verdict);
        }
        findings.sort_by_key(|finding| finding.severity);
        findings
    }

    /// `GPU 0 was busy 3% of 2 min 20 s`.
    fn utilisation(&self) -> String {
        let known: Vec<(&Gpu, f64)> =
            self.gpus.iter().filter_map(|gpu| Some((gpu, gpu.busy()?))).collect();
        let time = elapsed(self.seconds);
        match &known[..] {
            [] => "the GPU's utilisation is not known".into(),
            [(gpu, busy)] => format!("{} was busy {} of {time}", gpu.name, percent(busy / 100.0)),
            _ => format!(
                "the {} GPUs were busy {} of {time}",
                known.len(),
                range(known.iter().map(|(_, busy)| busy / 100.0))
            ),
        }
    }
}

/// Shares as `3%`, or `3% to 9%`.
fn range(shares: impl Iterator<Item = f64> + Clone) -> String {
    let (least, most) =
        (percent(shares.clone().fold(f64::MAX, f64::min)), percent(shares.fold(0.0, f64::max)));
    if least == most { least } else { format!("{least} to {most}") }
}

/// `rank 3` or `ranks 0-7`; of very many, the first ones.
fn named(ranks: &IdSet) -> String {
    const RANGES: usize = 8;
    let shown: IdSet = ranks.ranges().take(RANGES).flatten().collect();
    match ranks.len() {
        1 => format!("rank {ranks}"),
        all if all == shown.len() => format!("ranks {ranks}"),
        all => format!("ranks {shown} and {} more", all - shown.len()),
    }
}

fn numbers<'a>(ranks: impl IntoIterator<Item = &'a &'a RankFigures<'a>>) -> IdSet {
    ranks.into_iter().map(|rank| rank.record.rank).collect()
}

/// The first few of some lines, and how many more there are.
fn a_few(mut lines: Vec<String>) -> Vec<String> {
    const MOST: usize = 3;
    if lines.len() > MOST + 1 {
        let rest = lines.split_off(MOST).len();
        lines.push(format!("and {rest} more like these"));
    }
    lines
}
