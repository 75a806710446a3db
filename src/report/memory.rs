//! Findings on GPU memory: how full each GPU was, and whether `--gpu-mem` was right.

use std::collections::BTreeMap;

use super::figures::{GpuFigures, RankFigures, RunFigures};
use super::gpu_side::{for_each_gpu, rank_count};
use super::phrases::a_few;
use crate::finding::Finding;
use crate::finding::Severity::{Note, Warning};
use crate::units::Mib;

pub fn full(run: &RunFigures) -> Option<Finding> {
    let evidence = |gpu: &GpuFigures| {
        let (peak, total) = gpu.record.peak_mib.zip(gpu.record.total_mib)?;
        if (peak.0 as f64) < total.0 as f64 * 0.95 {
            return None;
        }
        let own = gpu.job_peak().map_or(String::new(), |own| format!("; the job's peak was {own}"));
        Some(format!("{} had {peak} of {total} in use{own}", gpu.name()))
    };
    let is_shared = run.gpus.iter().any(|gpu| rank_count(gpu) > 1 && evidence(gpu).is_some());
    let fewer_ranks = if is_shared { "fewer ranks per GPU, or " } else { "" };
    let finding = Warning.of("memory-full", "the GPU's memory was nearly full").fix(format!(
        "use {fewer_ranks}a smaller case or batch; \
         ignore this if the program reserves all memory at its start, as some frameworks do"
    ));
    for_each_gpu(run, finding, evidence)
}

/// The ranks that asked for one amount with `--gpu-mem`. Each component may have its own.
struct MemoryUse {
    asked: Mib,
    /// The highest peak among them, and whose that was.
    peak: Mib,
    rank: usize,
    /// Whether the peak of each is known.
    is_whole: bool,
}

fn uses(run: &RunFigures) -> Vec<MemoryUse> {
    let mut by_request: BTreeMap<Mib, Vec<&RankFigures>> = BTreeMap::new();
    for rank in &run.ranks {
        if let Some(asked) = rank.record.gpu_mem_mib {
            by_request.entry(asked).or_default().push(rank);
        }
    }
    let summary = |(asked, ranks): (Mib, Vec<&RankFigures>)| {
        let top = ranks.iter().rev().max_by_key(|rank| rank.gpu_peak)?;
        let is_whole = ranks.iter().all(|rank| rank.gpu_peak.is_some());
        Some(MemoryUse { asked, peak: top.gpu_peak?, rank: top.record.rank, is_whole })
    };
    by_request.into_iter().filter_map(summary).collect()
}

/// A round amount that is a tenth more than a peak, since that may have fallen between two samples.
fn with_margin(peak: Mib) -> Mib {
    let needed = peak.0.min(Mib::MAX.0) * 11 / 10;
    Mib(needed.max(1).next_multiple_of(if needed < 4000 { 100 } else { 1024 }))
}

/// Adds the evidence and the right value for each request that was wrong.
fn correct(run: &RunFigures, finding: Finding, wrong: &[MemoryUse], gain: &str) -> Option<Finding> {
    if wrong.is_empty() {
        return None;
    }
    // More than a GPU has would be refused.
    let smallest_gpu = run.gpus.iter().filter_map(|gpu| gpu.record.total_mib).min();
    let advice = |usage: &MemoryUse| {
        let value = with_margin(usage.peak);
        let value =
            if smallest_gpu.is_some_and(|total| value >= total) { usage.peak } else { value };
        format!("--gpu-mem {} in place of {}", value.exact(), usage.asked.exact())
    };
    let evidence = |MemoryUse { asked, peak, rank, .. }: &MemoryUse| {
        format!(
            "--gpu-mem asked for {asked} per rank, and the highest peak was {peak}, in rank {rank}"
        )
    };
    let fix = format!("use {}, so that {gain}", a_few(wrong.iter().map(advice)).join(", "));
    Some(Finding { evidence: a_few(wrong.iter().map(evidence)), ..finding }.fix(fix))
}

pub fn request_too_low(run: &RunFigures) -> Option<Finding> {
    let mut wrong = uses(run);
    wrong.retain(|usage| usage.peak > usage.asked);
    let finding = Warning.of("gpu-mem-low", "the job used more GPU memory than it asked for");
    correct(run, finding, &wrong, "gpurun chooses a GPU with enough room")
}

/// Only a run that has come to a good end has shown all that it needs.
pub fn request_too_high(run: &RunFigures) -> Option<Finding> {
    // The peak may have come before a watch began.
    if !run.is_complete() || run.failure().is_some() || run.is_watch() {
        return None;
    }
    let mut wrong = uses(run);
    wrong.retain(|usage| {
        usage.is_whole && usage.peak.0 <= usage.asked.0 / 2 && with_margin(usage.peak) < usage.asked
    });
    let finding = Note.of("gpu-mem-high", "the job used far less GPU memory than it asked for");
    correct(run, finding, &wrong, "it starts sooner and leaves room for other jobs")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::test_run::{assert_finds, idle_run, steady};
    use crate::sample::{Owner, ProgramExit, Recording};

    /// Two ranks on busy GPUs, which asked for some MiB and used 400 and `peak`.
    fn run(asked: u64, peak: u64) -> Recording {
        let mut run = idle_run(2);
        run.gpus.iter_mut().for_each(|gpu| gpu.busy = steady(90.0));
        run.ranks.iter_mut().for_each(|rank| rank.gpu_mem_mib = Some(Mib(asked)));
        run.gpus[1].users[0].peak_mib = Some(Mib(peak));
        run
    }

    #[test]
    fn a_request_is_corrected_by_the_highest_peak() {
        assert_finds(
            run(8192, 10_240),
            &["gpu-mem-low"],
            &["10 GiB, in rank 1", "--gpu-mem 11G in place of 8G"],
        );
        assert_finds(run(8192, 80_000), &["gpu-mem-low"], &["--gpu-mem 80000M in"]);
        assert_finds(run(8192, 8192), &["healthy"], &[]);
        assert_finds(run(8192, 5000), &["healthy"], &[]);
        assert_finds(
            run(8192, 1000),
            &["healthy", "gpu-mem-high"],
            &["--gpu-mem 1100M in place of 8G"],
        );
    }

    #[test]
    fn less_is_not_advised_on_a_part_of_the_evidence() {
        let changes: [fn(&mut Recording); 3] = [
            |run| run.finished = false,
            |run| run.ranks[0].exit = Some(ProgramExit::Status(1)),
            |run| run.gpus[1].users[0].owner = Owner::MpsServer,
        ];
        for change in changes {
            let mut run = run(8192, 1000);
            change(&mut run);
            let has_failed = run.ranks[0].exit.is_some();
            assert_finds(run, &[if has_failed { "failed" } else { "healthy" }], &[]);
        }
    }

    #[test]
    fn the_advised_value_is_round_and_has_a_margin() {
        let advised = [0, 400, 3000, 10_240, 30_000].map(|peak| with_margin(Mib(peak)).exact());
        assert_eq!(advised, ["100M", "500M", "3300M", "11G", "33G"]);
    }
}
