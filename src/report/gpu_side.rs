//! Findings from what the driver showed: who was on each GPU, and how it fared.

use super::{Gpu, RankFigures, Report, a_few, named, numbers};
use crate::finding::Severity::{Note, Warning};
use crate::finding::{Finding, Severity};
use crate::sample::{GpuUser, Owner};
use crate::sys::IdSet;
use crate::units::{Mib, elapsed, mean, percent};

/// A desktop's server sits on every GPU with less than this, and does no harm.
const IDLE_DISPLAY: Mib = Mib(256);

/// A finding with a line of evidence for each GPU that has any.
fn for_each_gpu(
    report: &Report,
    finding: Finding,
    evidence: impl Fn(&Gpu) -> Option<String>,
) -> Option<Finding> {
    let evidence = a_few(report.gpus.iter().filter_map(evidence).collect());
    (!evidence.is_empty()).then_some(Finding { evidence, ..finding })
}

fn others<'a>(gpu: &'a Gpu) -> impl Iterator<Item = &'a GpuUser> {
    gpu.record.users.iter().filter(|user| {
        matches!(user.owner, Owner::Other { .. })
            && user.seconds >= gpu.recording.seconds / 10.0
            && !(user.graphics && user.peak_mib < Some(IDLE_DISPLAY))
    })
}

const USE_IT: &str =
    "check that the program was built with CUDA and is told to use it; gpurun doctor PROGRAM looks";

pub fn never_used(report: &Report) -> Option<Finding> {
    if report.gpus.is_empty() {
        let finding = Warning.of("gpu-unused", "the job ran without a GPU");
        return Some(
            finding
                .seen("its ranks fell back to the CPU")
                .fix("gpurun doctor says why there was none"),
        );
    }
    // Contexts can come and go between two looks, so work that is nobody else's counts as the job's.
    let is_untouched = |gpu: &Gpu| {
        let is_idle =
            gpu.record.busy.peak().is_none_or(|peak| peak == 0.0) || others(gpu).next().is_some();
        gpu.seen.is_empty() && gpu.lists_ranks() && is_idle
    };
    report.gpus.iter().all(is_untouched).then(|| {
        let finding = Warning.of("gpu-unused", "the GPU was never used");
        finding.seen("no rank was seen to open one").seen(report.utilisation()).fix(USE_IT)
    })
}

/// Some ranks used their GPU, and others did not.
pub fn idle_ranks(report: &Report) -> Option<Finding> {
    let listed = report.gpus.iter().filter(|gpu| gpu.lists_ranks());
    let watched = IdSet::union(listed.map(|gpu| &gpu.given));
    let is_absent = |rank: &&RankFigures| {
        rank.seen_on.is_empty()
            && watched.contains(rank.record.rank as u32)
            && rank.record.seconds >= super::SHORTEST
    };
    let absent: Vec<&RankFigures> = report.ranks.iter().filter(is_absent).collect();
    let present = report.ranks.iter().filter(|rank| !rank.seen_on.is_empty()).count();
    (!absent.is_empty() && present > 0).then(|| {
        let finding = Warning
            .of("rank-without-gpu", format!("{} never opened a GPU", named(&numbers(&absent))));
        finding
            .seen(format!("{present} of {} ranks did", report.ranks.len()))
            .fix(format!("unless that is meant, {USE_IT}"))
    })
}

pub fn wrong_gpu(report: &Report) -> Option<Finding> {
    let finding = Warning.of("wrong-gpu", "a rank used another GPU than it was given");
    let fix = "use GPURUN_DEVICE before the first CUDA call, and do not set CUDA_VISIBLE_DEVICES in the program or its script";
    for_each_gpu(report, finding.fix(fix), |gpu| {
        let intruders: IdSet = gpu.seen.iter().filter(|&rank| !gpu.given.contains(rank)).collect();
        let first = report.ranks.iter().find(|rank| intruders.contains(rank.record.rank as u32))?;
        let own: IdSet = first.record.gpus.iter().map(|gpu| gpu.0).collect();
        let own = if own.is_empty() { "none".into() } else { format!("GPU {own}") };
        Some(format!(
            "{} opened {}; rank {} was given {own}",
            named(&intruders),
            gpu.name,
            first.record.rank
        ))
    })
}

pub fn strangers(report: &Report) -> Option<Finding> {
    let finding = Warning
        .of("stranger", "another process shared the GPU, and its work counts in the utilisation");
    let fix = "gpurun status shows who is where; choose a free GPU with --gpu-ids, or wait with --gpu-mem and --wait-for-gpu";
    for_each_gpu(report, finding.fix(fix), |gpu| {
        let longest = others(gpu).max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let Owner::Other { user, program } = &longest.owner else { return None };
        Some(format!(
            "{} (pid {}) of {} was on {} for {}{}",
            program.as_deref().unwrap_or("a hidden process"),
            longest.pid,
            user.as_ref().map_or("another user".into(), |user| format!("user {user}")),
            gpu.name,
            elapsed(longest.seconds),
            longest.peak_mib.map_or(String::new(), |size| format!(" with {size}")),
        ))
    })
}

/// A GPU at full load is often at its power limit, so this needs a clock that is really lower.
pub fn throttled(report: &Report) -> Option<Finding> {
    let finding = Warning.of("throttled", "the GPU was slowed down");
    let fix = "try another GPU or node, and show the administrator nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE";
    for_each_gpu(report, finding.fix(fix), |Gpu { record, name, .. }| {
        let share = record.throttled.mean().filter(|&share| share >= 0.25)?;
        let held = record.throttled.points().filter(|&(_, held)| held >= share * 0.99);
        let clocks =
            mean(held.filter_map(|(time, _)| record.clock_mhz.at(time))).zip(record.max_clock_mhz);
        let speed = match clocks {
            Some((clock, most)) if clock > most * 0.85 => return None,
            Some((clock, most)) => format!(", to {clock:.0} of {most:.0} MHz"),
            None => String::new(),
        };
        let causes = Vec::from_iter(record.throttled_by.iter().map(String::as_str)).join(" and ");
        Some(format!("{name} was held back by {causes} for {} of the time{speed}", percent(share)))
    })
}

pub fn uneven(report: &Report) -> Option<Finding> {
    let known = || report.gpus.iter().filter_map(|gpu| Some((gpu, gpu.busy()?)));
    let (least, most) =
        (known().min_by(|a, b| a.1.total_cmp(&b.1))?, known().max_by(|a, b| a.1.total_cmp(&b.1))?);
    let load = |(gpu, busy): (&Gpu, f64)| {
        let ranks = if gpu.seen.is_empty() { &gpu.given } else { &gpu.seen };
        format!("{} was busy {} with {}", gpu.name, percent(busy / 100.0), named(ranks))
    };
    let fix = match least.0.given.len() == most.0.given.len() {
        true => "even out the work between ranks, or use fewer GPUs",
        false => "give each GPU as many ranks, with --ranks-per-gpu",
    };
    (most.1 - least.1 >= 30.0).then(|| {
        Warning
            .of("uneven", "the GPUs had uneven loads")
            .seen(load(most))
            .seen(load(least))
            .fix(fix)
    })
}

/// On a GPU that is mostly idle, ranks seldom have to wait for their turn.
pub fn time_sliced(report: &Report) -> Option<Finding> {
    let sharers = |gpu: &Gpu| if gpu.lists_ranks() { gpu.seen.len() } else { gpu.given.len() };
    let is_sliced = |gpu: &&Gpu| sharers(gpu) > 1 && !gpu.recording.mps;
    let matters =
        report.gpus.iter().filter(is_sliced).any(|gpu| gpu.busy().is_none_or(|busy| busy >= 30.0));
    let severity: Severity = if matters { Warning } else { Note };
    let finding = severity.of("time-sliced", "ranks took turns on a GPU, without MPS");
    for_each_gpu(
        report,
        finding.fix("add --mps; gpurun tune --mps on,off shows what it gains"),
        |gpu| {
            let busy = gpu.busy().map_or(String::new(), |busy| {
                format!(", which was busy {}", percent(busy / 100.0))
            });
            is_sliced(&gpu).then(|| format!("{} ranks shared {}{busy}", sharers(gpu), gpu.name))
        },
    )
}

pub fn memory_full(report: &Report) -> Option<Finding> {
    let finding = Warning.of("memory-full", "the GPU's memory was nearly full");
    let fix = "use fewer ranks a GPU, or a smaller case or batch; no harm if the framework just reserves it all";
    for_each_gpu(report, finding.fix(fix), |gpu| {
        let (peak, total) = gpu.record.peak_mib.zip(gpu.record.total_mib)?;
        (peak.0 as f64 >= total.0 as f64 * 0.95)
            .then(|| format!("{} had {peak} of {total} in use", gpu.name))
    })
}
