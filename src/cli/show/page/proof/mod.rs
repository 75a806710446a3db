//! The one or two charts that prove a finding, on the GPU or the rank that shows it most.

mod of_gpus;
mod of_ranks;

use maud::{Markup, html};

use super::chart::{Bar, Timeline};
use super::timelines::{self as measures, Measure, WholeRecordings};
use crate::report::{GpuFigures, RankFigures, RunFigures};
use crate::sample::{GpuRecord, RankRecord};
use crate::units::Mib;

/// The most rows of a bar chart, and the most curves of a timeline.
const MOST: usize = 8;

pub struct Proof<'a> {
    /// The node that the charts are of.
    pub host: &'a str,
    pub charts: Vec<Markup>,
}

/// Draws proofs.
pub struct Prover<'a> {
    pub run: &'a RunFigures<'a>,
    pub whole: &'a WholeRecordings<'a>,
}

/// The first of the items with the highest score.
fn highest<T>(items: &[T], score: impl Fn(&T) -> Option<f64>) -> Option<&T> {
    let scored = items.iter().rev().filter_map(|item| Some((item, score(item)?)));
    scored.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(item, _)| item)
}

fn idleness(gpu: &GpuFigures) -> Option<f64> {
    Some(-gpu.busy()?)
}

impl<'a> Prover<'a> {
    /// The proof of the finding with this id. A finding without its own gets the GPUs' load.
    pub fn prove(&self, id: &str) -> Option<Proof<'a>> {
        let own = match id {
            "wrong-gpu" => self.wrong_gpu(),
            "stranger" => self.stranger(),
            "time-sliced" | "shared-gpu" => self.shared_gpu(),
            "rank-without-gpu" => self.rank_without_gpu(),
            "throttled" => self.throttled(),
            "uneven" => self.uneven(),
            "memory-full" => self.memory_full(),
            "gpu-mem-low" | "gpu-mem-high" => self.wrong_request(id == "gpu-mem-low"),
            "transfers" => self.transfers(),
            "crowded" => self.crowded(),
            "io" => self.input_output(),
            "one-thread" => self.cpu_bound(&measures::BUSIEST),
            "cpu-bound" => self.cpu_bound(&measures::CORES),
            "mpi-wait" => self.mpi_wait(),
            "small-work" => self.small_work(),
            "loader-none" => self.without_workers(),
            "loader-few" | "loader-crowded" | "loader-waits" | "loader-restarts" => self.loader(),
            "gpu-spare" => self.spare_gpu(),
            "stopped" => self.stopped(),
            "not-saved" => return None,
            "healthy" | "failed" => self.load_and(&measures::GPU_MEMORY),
            _ => None,
        };
        own.or_else(|| self.overview())
    }

    fn draw(&self, timeline: Timeline) -> Markup {
        timeline.draw(self.run.seconds)
    }

    fn of_gpus(&self, measure: &Measure<GpuRecord>, gpus: &[&GpuFigures]) -> Markup {
        let records: Vec<GpuRecord> = gpus.iter().map(|gpu| self.whole.gpu(gpu)).collect();
        let are_neighbours =
            gpus.len() > 1 && gpus.iter().all(|gpu| gpu.recording.host == gpus[0].recording.host);
        let curve = |(i, (gpu, record)): (usize, (&&GpuFigures, &GpuRecord))| {
            measure.curve(gpu.name(), if are_neighbours { record.index.0 } else { i }, record)
        };
        let curves = gpus.iter().zip(&records).enumerate().map(curve).collect();
        self.draw(measure.timeline(curves, &records))
    }

    /// Who a rank is, with its node if the job has several.
    fn name(&self, rank: &RankFigures) -> String {
        let host =
            if self.run.has_one_node() { String::new() } else { format!(" on {}", rank.host) };
        format!("Rank {}{host}", rank.record.rank)
    }

    fn of_rank(&self, measure: &Measure<RankRecord>, rank: &RankFigures) -> Markup {
        let record = self.whole.rank(rank);
        self.draw(measure.timeline(vec![measure.curve(self.name(rank), 1, &record)], &[record]))
    }

    fn gpus_of(&self, rank: &RankFigures) -> Vec<&'a GpuFigures<'a>> {
        let own = self.run.gpus.iter().filter(|gpu| {
            gpu.recording.host == rank.host && rank.record.gpus.contains(&gpu.record.index)
        });
        own.take(MOST).collect()
    }

    /// A GPU, and then others of its node.
    fn with_neighbours(&self, gpu: &'a GpuFigures<'a>) -> Vec<&'a GpuFigures<'a>> {
        let here = self.run.gpus.iter().filter(|other| {
            other.recording.host == gpu.recording.host && other.record.index != gpu.record.index
        });
        let mut gpus: Vec<_> = [gpu].into_iter().chain(here).take(MOST).collect();
        gpus.sort_by_key(|gpu| gpu.record.index);
        gpus
    }

    /// A chart of what a rank did, beside what that meant for its GPUs.
    fn cause_and_effect(&self, cause: Markup, rank: &RankFigures<'a>) -> Option<Proof<'a>> {
        let (mut charts, gpus) = (vec![cause], self.gpus_of(rank));
        if !gpus.is_empty() {
            charts.push(self.of_gpus(&measures::BUSY, &gpus));
        }
        Some(Proof { host: rank.host, charts })
    }

    /// The load on the node of the least busy GPU, and one more figure.
    fn load_and(&self, measure: &Measure<GpuRecord>) -> Option<Proof<'a>> {
        let gpu = highest(&self.run.gpus, idleness)?;
        let gpus = self.with_neighbours(gpu);
        let charts = vec![self.of_gpus(&measures::BUSY, &gpus), self.of_gpus(measure, &gpus)];
        Some(Proof { host: &gpu.recording.host, charts })
    }

    /// What the GPUs and the CPUs did, as far as that was measured.
    fn overview(&self) -> Option<Proof<'a>> {
        let with_memory = || highest(&self.run.gpus, |gpu| gpu.record.memory_mib.peak());
        let gpu = highest(&self.run.gpus, idleness).or_else(with_memory);
        let mut charts = Vec::from_iter(gpu.map(|gpu| {
            let measure = if gpu.busy().is_some() { measures::BUSY } else { measures::GPU_MEMORY };
            self.of_gpus(&measure, &self.with_neighbours(gpu))
        }));
        let host = gpu.map(|gpu| gpu.recording.host.as_str());
        let is_here = |rank: &RankFigures| host.is_none_or(|host| host == rank.host);
        let cores =
            |rank: &RankFigures| if is_here(rank) { rank.record.cores.mean() } else { None };
        let rank = highest(&self.run.ranks, cores);
        charts.extend(rank.map(|rank| self.of_rank(&measures::CORES, rank)));
        Some(Proof { host: host.or(rank.map(|rank| rank.host))?, charts })
    }
}

impl Proof<'_> {
    pub fn draw(&self) -> Markup {
        html! { div.charts.large { @for chart in &self.charts { (chart) } } }
    }
}

/// The first and the last few of many.
fn both_ends<T: Copy>(all: &[T]) -> Vec<T> {
    if all.len() <= MOST {
        return all.to_vec();
    }
    [&all[..MOST / 2], &all[all.len() - MOST / 2..]].concat()
}

/// The end of a title, if its chart leaves rows out.
fn part_of(count: usize) -> String {
    if count > MOST { format!(" ({MOST} of {count})") } else { String::new() }
}

fn memory_bar(label: String, size: Mib, total: Mib, stands_out: bool) -> Bar {
    Bar { label, share: size.0 as f64 / total.0 as f64, value: size.to_string(), stands_out }
}
