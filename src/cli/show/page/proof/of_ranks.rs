//! Proofs of the findings that are about what a rank did.

use super::{Proof, Prover, both_ends, highest, memory_bar, part_of};
use crate::cli::show::page::chart::{Bar, Curve, Timeline, bars};
use crate::cli::show::page::scale::Quantity;
use crate::cli::show::page::timelines::{self as measures, Measure};
use crate::report::RankFigures;
use crate::sample::RankRecord;
use crate::units::{elapsed, percent};

impl<'a> Prover<'a> {
    pub(super) fn rank_without_gpu(&self) -> Option<Proof<'a>> {
        let is_absent =
            |rank: &RankFigures| rank.seen_on.is_empty() && !rank.record.gpus.is_empty();
        let rank = highest(&self.run.ranks, |rank| is_absent(rank).then_some(rank.record.seconds))?;
        let here = || self.run.gpus.iter().filter(|gpu| gpu.recording.host == rank.host);
        let mut ranks: Vec<_> = self.run.ranks.iter().filter(|it| it.host == rank.host).collect();
        ranks.sort_by_key(|rank| !is_absent(rank));
        let bar = |rank: &&RankFigures| {
            let users = here().flat_map(|gpu| &gpu.record.users);
            let own = users.filter(|user| user.owner.rank() == Some(rank.record.rank));
            let seconds = own.map(|user| user.seconds).fold(0.0, f64::max);
            Bar {
                label: self.name(rank),
                share: seconds / self.run.seconds,
                value: if rank.seen_on.is_empty() { "never".into() } else { elapsed(seconds) },
                stands_out: is_absent(rank),
            }
        };
        let rows: Vec<Bar> = both_ends(&ranks).iter().map(bar).collect();
        let title = format!("Time with a GPU open{}", part_of(ranks.len()));
        self.cause_and_effect(bars(&title, &rows), rank)
    }

    pub(super) fn wrong_request(&self, is_too_low: bool) -> Option<Proof<'a>> {
        let used = |rank: &RankFigures| {
            let share = rank.gpu_peak?.0 as f64 / rank.record.gpu_mem_mib?.0 as f64;
            (is_too_low || share <= 0.5).then_some(share)
        };
        let rank = highest(&self.run.ranks, used)?;
        let (peak, asked) = (rank.gpu_peak?, rank.record.gpu_mem_mib?);
        let rows = [
            memory_bar("Asked with --gpu-mem".into(), asked, peak.max(asked), false),
            memory_bar(format!("{}, at its peak", self.name(rank)), peak, peak.max(asked), true),
        ];
        let memory = self.of_gpus(&measures::GPU_MEMORY, &self.gpus_of(rank));
        Some(Proof { host: rank.host, charts: vec![bars("GPU memory per rank", &rows), memory] })
    }

    pub(super) fn crowded(&self) -> Option<Proof<'a>> {
        let waiting = |RankFigures { record, .. }: &RankFigures| {
            let queued = record.queued.mean()?;
            Some(queued.min(queued / (queued + record.cores.mean()?).max(f64::MIN_POSITIVE)))
        };
        let rank = highest(&self.run.ranks, waiting)?;
        let record = self.whole.rank(rank);
        let curves = vec![
            measures::QUEUED.curve("Waiting for a core", 1, &record),
            measures::CORES.curve("Running", 0, &record),
        ];
        let title = format!("{}: threads that were ready to run", self.name(rank));
        let threads = Timeline { title, ..measures::CORES.timeline(curves, &[record]) };
        self.cause_and_effect(self.draw(threads), rank)
    }

    pub(super) fn input_output(&self) -> Option<Proof<'a>> {
        let blocked = highest(&self.run.ranks, |rank| rank.record.blocked.mean());
        // Some network file systems wait in a way that the kernel does not mark.
        let (rank, measure) = match blocked {
            Some(rank) if rank.record.blocked.mean() >= Some(0.3) => (rank, measures::BLOCKED),
            _ => (highest(&self.run.ranks, |rank| rank.record.io_mbs.mean())?, measures::IO),
        };
        self.cause_and_effect(self.of_rank(&measure, rank), rank)
    }

    pub(super) fn cpu_bound(&self, measure: &Measure<RankRecord>) -> Option<Proof<'a>> {
        // Of equals, the finding names the last.
        let with_gpus = self.run.ranks.iter().filter(|rank| !rank.record.gpus.is_empty());
        let rank = with_gpus.max_by(|a, b| a.working().total_cmp(&b.working()))?;
        self.cause_and_effect(self.of_rank(measure, rank), rank)
    }

    /// The ranks with the highest and the lowest share of something. The lowest may be the one
    /// that the others wait for.
    fn shares(&self, title: &str, share: fn(&RankFigures) -> Option<f64>) -> Option<Proof<'a>> {
        let mut ranks: Vec<(&RankFigures, f64)> =
            self.run.ranks.iter().filter_map(|rank| Some((rank, share(rank)?))).collect();
        ranks.sort_by(|a, b| b.1.total_cmp(&a.1));
        let rows = both_ends(&ranks).into_iter().map(|(rank, share)| Bar {
            label: self.name(rank),
            share,
            value: percent(share),
            stands_out: share >= 0.5,
        });
        let chart = bars(&format!("{title}{}", part_of(ranks.len())), &Vec::from_iter(rows));
        self.cause_and_effect(chart, ranks.first()?.0)
    }

    pub(super) fn stopped(&self) -> Option<Proof<'a>> {
        let rank = highest(&self.run.ranks, |rank| Some(rank.record.stopped_s))?;
        self.cause_and_effect(self.of_rank(&measures::CORES, rank), rank)
    }

    pub(super) fn mpi_wait(&self) -> Option<Proof<'a>> {
        self.shares("Time inside MPI", |rank| Some(rank.spent()?.in_mpi))
    }

    pub(super) fn small_work(&self) -> Option<Proof<'a>> {
        let title = "Time in which the busiest thread worked";
        let mut proof = self.shares(title, |rank| Some(rank.working()))?;
        proof.charts.reverse();
        Some(proof)
    }

    pub(super) fn without_workers(&self) -> Option<Proof<'a>> {
        let loads_alone = |rank: &RankFigures| {
            rank.has_idle_gpu() && rank.record.loader.as_ref().is_some_and(|it| it.started == 0)
        };
        let rank = highest(&self.run.ranks, |rank| loads_alone(rank).then(|| rank.working()))?;
        self.cause_and_effect(self.of_rank(&measures::BUSIEST, rank), rank)
    }

    /// How long the trainer waited, and what its loader's workers did meanwhile.
    pub(super) fn loader(&self) -> Option<Proof<'a>> {
        let starved = |rank: &RankFigures| {
            let loader = rank.record.loader.as_ref().filter(|it| it.started > 0)?;
            rank.has_idle_gpu().then(|| loader.starved.mean().unwrap_or(0.0))
        };
        let rank = highest(&self.run.ranks, starved)?;
        let loader = *self.whole.rank(rank).loader?;
        let curve = |label: &str, colour, series| Curve { label: label.into(), colour, series };
        let waiting = Timeline {
            title: "Time waiting for data".into(),
            quantity: Quantity::Share,
            curves: vec![curve(&self.name(rank), 1, loader.starved)],
            ceiling: None,
        };
        let workers = Timeline {
            title: format!("DataLoader workers of rank {}", rank.record.rank),
            quantity: Quantity::Count,
            curves: vec![
                curve("Running", 0, loader.cores),
                curve("Waiting for a core", 1, loader.queued),
                curve("Waiting for storage", 3, loader.blocked),
                curve("All", 2, loader.workers),
            ],
            ceiling: None,
        };
        Some(Proof { host: rank.host, charts: vec![self.draw(waiting), self.draw(workers)] })
    }
}
