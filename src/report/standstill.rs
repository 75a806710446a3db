//! Findings on a job that was not slow, but stopped, stuck or dead.

use super::figures::{RankFigures, RunFigures, level};
use super::phrases::{names_of, range};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::units::elapsed;

/// A rank that uses less of a core than this only wakes for timers.
const ASLEEP: f64 = 0.02;

/// Ranks that a signal held for much of the time.
pub fn stopped(run: &RunFigures) -> Option<Finding> {
    let share = |rank: &RankFigures| rank.record.stopped_s / rank.record.seconds;
    let ranks: Vec<&RankFigures> = run.ranks.iter().filter(|rank| share(rank) >= 0.3).collect();
    if ranks.is_empty() {
        return None;
    }
    let shares = range(ranks.iter().map(|rank| share(rank).min(1.0)));
    let finding = Warning
        .of("stopped", "the job was stopped, as by Ctrl-Z or a scheduler")
        .seen(format!("a signal held {} for {shares} of the time", names_of(&ranks)))
        .fix("let it go on with fg or kill -CONT PID; in Slurm, squeue shows if it is suspended");
    Some(finding)
}

/// A watched job that did nothing at all, on its GPUs or its cores.
pub fn stalled(run: &RunFigures) -> Option<Finding> {
    let is_asleep = |rank: &RankFigures| {
        let is_ready = level(&rank.record.queued) >= ASLEEP;
        !is_ready && rank.record.cores.mean().is_some_and(|cores| cores < ASLEEP)
    };
    let is_unused = run.gpus.iter().all(|gpu| gpu.record.busy.peak() == Some(0.0));
    if !run.is_watch() || !is_unused || !run.ranks.iter().all(is_asleep) {
        return None;
    }
    let finding = Warning
        .of("stalled", "the job did nothing, so it may hang or wait for something")
        .seen("no kernel ran, and every rank slept")
        .fix("see where a rank waits, with py-spy dump --pid PID or gdb -p PID");
    Some(finding)
}

/// A program that failed by itself. To interrupt a run is a usual way to get its report.
pub fn failed(run: &RunFigures) -> Option<Finding> {
    let rank = run.failure()?;
    let exit = rank.record.exit.filter(|exit| !exit.is_interruption())?;
    let finding = Warning
        .of("failed", "the program failed")
        .seen(format!(
            "rank {} on {}: {exit}, after {}",
            rank.record.rank,
            rank.host,
            elapsed(rank.record.seconds)
        ))
        .fix("look for the cause in the job's output");
    Some(finding)
}

#[cfg(test)]
mod tests {
    use crate::report::test_run::{assert_finds, idle_run, steady};
    use crate::sample::ProgramExit;

    #[test]
    fn a_stopped_rank_is_named_though_the_others_spin() {
        let mut run = idle_run(2);
        (run.ranks[0].cores, run.ranks[0].busiest) = (steady(1.0), steady(1.0));
        run.ranks[1].stopped_s = 45.0;
        assert_finds(run, &["stopped"], &["rank 1 for 75%", "kill -CONT"]);
    }

    #[test]
    fn a_watched_job_that_does_nothing_is_not_told_to_use_larger_batches() {
        let mut run = idle_run(1);
        (run.watch, run.ranks[0].cores) = (Some(Default::default()), steady(0.0));
        assert_finds(run.clone(), &["small-work"], &[]);
        run.gpus[0].busy = steady(0.0);
        assert_finds(run, &["stalled"], &["may hang"]);
    }

    #[test]
    fn all_is_not_well_after_a_crash() {
        let mut run = idle_run(2);
        run.gpus.iter_mut().for_each(|gpu| gpu.busy = steady(90.0));
        run.ranks[0].exit = Some(ProgramExit::Signal(15));
        assert_finds(run.clone(), &["healthy"], &[]);
        run.ranks[1].exit = Some(ProgramExit::Signal(11));
        assert_finds(run, &["failed"], &["rank 1 on", "signal 11"]);
    }
}
