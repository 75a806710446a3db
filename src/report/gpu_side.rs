//! Findings from what the driver showed: who was on each GPU, and how it fared.

use super::figures::{GpuFigures, GpuLoad, RankFigures, RunFigures, SHORTEST};
use super::phrases::{a_few, named, names_of, utilisation};
use crate::finding::Finding;
use crate::finding::Severity::{Note, Warning};
use crate::sample::{GpuUser, OtherOwner, Owner};
use crate::sys::IdSet;
use crate::units::{Mib, counted, elapsed, listed, percent};

/// A desktop's server sits on every GPU with less than this, and does no harm.
const IDLE_DISPLAY: Mib = Mib(256);

fn use_it(run: &RunFigures) -> String {
    format!(
        "check that the program was built with {} and is told to use it; \
         gpurun doctor PROGRAM examines the program",
        run.vendor().runtime()
    )
}

/// A finding with a line of evidence for each GPU that has any.
pub fn for_each_gpu(
    run: &RunFigures,
    finding: Finding,
    evidence: impl Fn(&GpuFigures) -> Option<String>,
) -> Option<Finding> {
    let evidence = a_few(run.gpus.iter().filter_map(evidence));
    if evidence.is_empty() { None } else { Some(Finding { evidence, ..finding }) }
}

/// The processes on a GPU that are not the job's, and that matter.
fn others<'a>(gpu: &'a GpuFigures) -> impl Iterator<Item = &'a GpuUser> {
    gpu.record.users.iter().filter(|user| {
        let stayed = user.seconds >= gpu.recording.seconds / 10.0;
        let is_idle_display = user.graphics && user.peak_mib < Some(IDLE_DISPLAY);
        matches!(user.owner, Owner::Other(_)) && stayed && !is_idle_display
    })
}

/// How many ranks were on a GPU.
pub fn rank_count(gpu: &GpuFigures) -> usize {
    if gpu.lists_ranks() { gpu.seen.len() } else { gpu.given.len() }
}

pub fn never_used(run: &RunFigures) -> Option<Finding> {
    if run.gpus.is_empty() && run.is_watch() {
        let finding = Warning.of("gpu-unused", "the job has no GPU that could be watched");
        let fix = "check that its mask leaves it a GPU, and run gpurun doctor on its node";
        return Some(finding.seen("no GPU that it may use could be opened from here").fix(fix));
    }
    if run.gpus.is_empty() {
        let finding = Warning
            .of("gpu-unused", "the job ran without a GPU")
            .seen("it fell back to the CPU, or asked for none with -g 0")
            .fix("run gpurun doctor to see why there was no GPU");
        return Some(finding);
    }
    // Contexts can come and go between two looks, so work that is nobody else's counts as the job's.
    // A process that is watched beside another's is more likely the wrong one.
    let may_be_mistaken = run.is_watch() && run.gpus.iter().any(|gpu| others(gpu).next().is_some());
    let is_untouched = |gpu: &GpuFigures| {
        let is_idle = gpu.record.busy.peak().is_none_or(|peak| peak == 0.0);
        gpu.seen.is_empty()
            && gpu.lists_ranks()
            && (is_idle
                || may_be_mistaken
                || gpu.record.shares_load
                || others(gpu).next().is_some())
    };
    if !run.gpus.iter().all(is_untouched) {
        return None;
    }
    if run.is_watch() {
        let fix = format!(
            "if it is the wrong process, gpurun status lists those on the GPUs; if not, {}",
            use_it(run)
        );
        let finding = Warning.of("gpu-unused", "the job had no GPU open");
        return Some(finding.seen("no rank was seen on a GPU").seen(utilisation(run)).fix(fix));
    }
    let subject = if run.gpus.len() == 1 { "the GPU was" } else { "the GPUs were" };
    let finding = Warning.of("gpu-unused", format!("{subject} never used"));
    Some(finding.seen("no rank was seen to open a GPU").seen(utilisation(run)).fix(use_it(run)))
}

/// Some ranks used their GPU, and others did not.
pub fn idle_ranks(run: &RunFigures) -> Option<Finding> {
    let listing = run.gpus.iter().filter(|gpu| gpu.lists_ranks());
    let watched = IdSet::union(listing.map(|gpu| &gpu.given));
    let is_absent = |rank: &&RankFigures| {
        rank.seen_on.is_empty()
            && watched.contains(rank.record.rank as u32)
            && rank.record.seconds >= SHORTEST
    };
    let absent: Vec<&RankFigures> = run.ranks.iter().filter(is_absent).collect();
    let present = run.ranks.iter().filter(|rank| !rank.seen_on.is_empty()).count();
    if absent.is_empty() || present == 0 {
        return None;
    }
    let finding = Warning
        .of("rank-without-gpu", format!("{} never opened a GPU", names_of(&absent)))
        .seen(format!("{present} of the {} opened one", counted(run.ranks.len(), "rank")))
        .fix(format!("unless that is intended, {}", use_it(run)));
    Some(finding)
}

/// GPUs that a watched job has, and that none of its ranks is on.
pub fn spare_gpus(run: &RunFigures) -> Option<Finding> {
    let finding = Warning.of("gpu-spare", "the job has a GPU that no rank uses").fix(
        "start a rank for each GPU, with gpurun in front of the program to give each its own; \
         or ask for fewer GPUs",
    );
    for_each_gpu(run, finding, |gpu| {
        let busy = gpu.busy().map(|busy| format!(", which was busy {}", percent(busy / 100.0)));
        gpu.is_spare().then(|| format!("no rank opened {}{}", gpu.name(), busy.unwrap_or_default()))
    })
}

pub fn wrong_gpu(run: &RunFigures) -> Option<Finding> {
    let finding = Warning.of("wrong-gpu", "a rank used a GPU that it was not given").fix(format!(
        "select the device in GPURUN_DEVICE before the first {} call, \
         and do not set {} in the program or its script",
        run.vendor().runtime(),
        run.vendor().mask_variable()
    ));
    for_each_gpu(run, finding, |gpu| {
        let intruders: IdSet = gpu.seen.iter().filter(|&rank| !gpu.given.contains(rank)).collect();
        let place_of =
            |number: u32| run.ranks.binary_search_by_key(&(number as usize), |it| it.record.rank);
        let first = run.ranks[intruders.iter().find_map(|number| place_of(number).ok())?].record;
        let own: IdSet = first.gpus.iter().map(|gpu| gpu.0).collect();
        let own = if own.is_empty() { "no GPU".into() } else { listed("GPU", &own) };
        let (ranks, name) = (named(&intruders), gpu.name());
        Some(format!("{ranks} opened {name}; rank {} was given {own}", first.rank))
    })
}

pub fn strangers(run: &RunFigures) -> Option<Finding> {
    let title = "another process shared the GPU, and its work counts in the utilisation";
    let finding = Warning.of("stranger", title).fix(
        "see with gpurun status who uses each GPU, and choose a free one with --gpu-ids, \
         or wait for one with --gpu-mem and --wait-for-gpu",
    );
    for_each_gpu(run, finding, |gpu| {
        let longest = others(gpu).max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
        let Owner::Other(other) = &longest.owner else { return None };
        let OtherOwner { user, program } = &**other;
        let program = program.as_deref().unwrap_or("a hidden process");
        let user = user.as_ref().map_or("another user".into(), |user| format!("user {user}"));
        let memory = longest.peak_mib.map_or(String::new(), |size| format!(" and used {size}"));
        let (pid, name, time) = (longest.pid, gpu.name(), elapsed(longest.seconds));
        Some(format!("{program} (pid {pid}) of {user} was on {name} for {time}{memory}"))
    })
}

/// A GPU at full load is often at its power limit, so this needs a clock that is really lower.
pub fn throttled(run: &RunFigures) -> Option<Finding> {
    let finding = Warning.of("throttled", "the GPU was slowed down").fix(
        "try another GPU or node, and show the administrator \
         the output of nvidia-smi -q -d PERFORMANCE,POWER,TEMPERATURE",
    );
    for_each_gpu(run, finding, |gpu| {
        let record = gpu.record;
        let share = record.throttled.mean().filter(|&share| share >= 0.25)?;
        let speed = match record.held_clock_mhz.zip(record.max_clock_mhz) {
            Some((clock, most)) if clock > most * 0.85 => return None,
            Some((clock, most)) => format!(", to {clock:.0} of {most:.0} MHz"),
            None => String::new(),
        };
        let causes = Vec::from_iter(record.throttled_by.iter().map(String::as_str)).join(" and ");
        let (name, share) = (gpu.name(), percent(share));
        Some(format!("{name} was held back by {causes} for {share} of the time{speed}"))
    })
}

pub fn uneven(run: &RunFigures) -> Option<Finding> {
    let in_use = || run.loads().filter(|load| !load.gpu.record.is_spare);
    let least = in_use().min_by(|a, b| a.busy.total_cmp(&b.busy))?;
    let most = in_use().max_by(|a, b| a.busy.total_cmp(&b.busy))?;
    if most.busy - least.busy < 30.0 {
        return None;
    }
    let evidence = |GpuLoad { gpu, busy }| {
        let ranks = if gpu.seen.is_empty() { &gpu.given } else { &gpu.seen };
        format!("{} was busy {} with {}", gpu.name(), percent(busy / 100.0), named(ranks))
    };
    let fix = if run.ranks.len() == 1 {
        "even out the work between the GPUs, or use fewer"
    } else if least.gpu.given.len() == most.gpu.given.len() {
        "even out the work between ranks, or use fewer GPUs"
    } else {
        "give each GPU the same number of ranks, with --ranks-per-gpu"
    };
    let finding = Warning.of("uneven", "the GPUs had uneven loads");
    Some(finding.seen(evidence(most)).seen(evidence(least)).fix(fix))
}

/// On a GPU that is mostly idle, ranks seldom have to wait for their turn.
pub fn time_sliced(run: &RunFigures) -> Option<Finding> {
    let is_sliced = |gpu: &GpuFigures| rank_count(gpu) > 1 && !gpu.recording.mps;
    let matters = |gpu: &GpuFigures| is_sliced(gpu) && gpu.busy().is_none_or(|busy| busy >= 30.0);
    let severity = if run.gpus.iter().any(matters) { Warning } else { Note };
    let finding = if run.vendor().is_nvidia() {
        severity
            .of("time-sliced", "ranks took turns on a GPU, without MPS")
            .fix("add --mps; gpurun tune --mps on,off shows what it gains")
    } else {
        Note.of("shared-gpu", "ranks shared a GPU")
            .fix("gpurun tune --ranks-per-gpu 1,2,4 shows whether that pays")
    };
    for_each_gpu(run, finding, |gpu| {
        if !is_sliced(gpu) {
            return None;
        }
        let busy = gpu.busy().map(|busy| format!(", which was busy {}", percent(busy / 100.0)));
        Some(format!("{} ranks shared {}{}", rank_count(gpu), gpu.name(), busy.unwrap_or_default()))
    })
}
