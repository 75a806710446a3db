//! All that was recorded of a few nodes, folded away.

use std::collections::HashSet;

use maud::{Markup, html};

use super::chart::Curve;
use super::tables;
use super::timelines::{self as measures, Measure, WholeRecordings};
use crate::cli::show::picture::{self, DrawnGpu, DrawnRank, MemoryBar, Scene};
use crate::node::{GpuIndex, Node};
use crate::report::{GpuFigures, RankFigures, RunFigures};
use crate::sample::{GpuRecord, RankRecord, Series};
use crate::units::{Mib, counted, mean, percent};

/// A run with more nodes than this has sections for only half as many.
const MAX_NODES: usize = 16;
/// The picture is laid out twice, so that its text can be read on a phone too.
const WIDE: usize = 1000;
const NARROW: usize = 430;

/// A section for each node. Of many, those that the findings are about come first.
pub fn sections(run: &RunFigures, whole: &WholeRecordings, in_findings: &[&str]) -> Markup {
    let all = run.recordings.iter().map(|recording| recording.host.as_str());
    let count = all.clone().collect::<HashSet<_>>().len();
    let (first, shown) =
        if count > MAX_NODES { (in_findings, MAX_NODES / 2) } else { (&[][..], count) };
    let mut seen = HashSet::new();
    let hosts = first.iter().copied().chain(all).filter(|host| seen.insert(*host));
    html! {
        @for host in hosts.take(shown) { (node(run, whole, host)) }
        @if count > shown {
            p.quiet {
                "For the timelines of the " (counted(count - shown, "other node"))
                ", give their files in " code { "nodes" } " to " code { "gpurun report" } "."
            }
        }
    }
}

fn node(run: &RunFigures, whole: &WholeRecordings, host: &str) -> Markup {
    let gpus: Vec<&GpuFigures> = run.gpus.iter().filter(|gpu| gpu.recording.host == host).collect();
    let ranks: Vec<&RankFigures> = run.ranks.iter().filter(|rank| rank.host == host).collect();
    let gpu_records: Vec<GpuRecord> = gpus.iter().map(|gpu| whole.gpu(gpu)).collect();
    let rank_records: Vec<RankRecord> = ranks.iter().map(|rank| whole.rank(rank)).collect();
    let busy = mean(gpus.iter().filter_map(|gpu| gpu.busy()));
    html! {
        details.card {
            summary {
                h3 { "Node " (host) }
                span.quiet {
                    (counted(ranks.len(), "rank")) ", " (counted(gpus.len(), "GPU"))
                    @if let Some(busy) = busy { ", " (percent(busy / 100.0)) " busy" }
                }
            }
            h4 { "Ranks" }
            (tables::ranks(run, &ranks, &rank_records))
            h4 { "Placement" }
            @match crate::node::file::parse(&whole.find(|recording| recording.host == host).node) {
                Ok(node) => (placement(&node, &gpus, &ranks)),
                Err(_) => p.quiet { "The recording's node cannot be read, so there is no picture." },
            }
            h4 { "Timelines" }
            div.charts {
                @if !gpus.is_empty() { (gpu_charts(&gpu_records, run.seconds)) }
                (rank_charts(&rank_records, run.seconds))
            }
        }
    }
}

fn gpu_charts(gpus: &[GpuRecord], seconds: f64) -> Markup {
    use measures::{BUSY, CLOCK, FROM_GPU, GPU_MEMORY, POWER, TO_GPU};
    html! {
        @for measure in [BUSY, GPU_MEMORY, POWER, CLOCK, TO_GPU, FROM_GPU] {
            @let curve = |gpu: &GpuRecord| measure.curve(format!("GPU {}", gpu.index), gpu.index.0, gpu);
            (measure.timeline(gpus.iter().map(curve).collect(), gpus).draw(seconds))
        }
    }
}

fn rank_charts(ranks: &[RankRecord], seconds: f64) -> Markup {
    use measures::{BLOCKED, BUSIEST, CORES, HOST_MEMORY, IO, QUEUED};
    let curves = |measure: &Measure<RankRecord>| {
        if let [only] = ranks {
            return vec![measure.curve(format!("Rank {}", only.rank), 0, only)];
        }
        let all: Vec<&Series> = ranks.iter().map(measure.series).collect();
        let highest = Series::across(&all, |all| all.into_iter().reduce(f64::max));
        vec![
            Curve { label: "Average rank".into(), colour: 0, series: Series::across(&all, mean) },
            Curve { label: "Highest rank".into(), colour: 1, series: highest },
        ]
    };
    html! {
        @for measure in [CORES, BUSIEST, QUEUED, BLOCKED, IO, HOST_MEMORY] {
            (measure.timeline(curves(&measure), ranks).draw(seconds))
        }
    }
}

fn placement(node: &Node, gpus: &[&GpuFigures], ranks: &[&RankFigures]) -> Markup {
    let drawn_gpu = |index: GpuIndex| match gpus.iter().find(|gpu| gpu.record.index == index) {
        Some(gpu) => DrawnGpu {
            reason: if gpu.given.is_empty() { "used, but not given" } else { "given" }.into(),
            memory: at_peak(gpu),
        },
        None => DrawnGpu {
            reason: "not used".into(),
            memory: MemoryBar::before_start(node, index, Mib(0)),
        },
    };
    let drawn_ranks = ranks.iter().map(|RankFigures { record, .. }| DrawnRank {
        number: record.rank,
        cpus: if record.planned_cpus.is_empty() { &record.cpus } else { &record.planned_cpus },
        gpus: &record.gpus,
    });
    let scene = Scene {
        headline: None,
        node,
        ranks: drawn_ranks.collect(),
        gpus: node.gpu_indices().map(drawn_gpu).collect(),
        memory_legend: "A bar is a GPU's memory at its peak: colour is the job's own, and dark \
            grey the rest that was in use.",
    };
    html! {
        div.when-wide { (picture::draw(&scene, WIDE)) }
        div.when-narrow { (picture::draw(&scene, NARROW)) }
    }
}

fn at_peak(gpu: &GpuFigures) -> Option<MemoryBar> {
    let (peak, total) = gpu.record.peak_mib.zip(gpu.record.total_mib)?;
    let own = gpu.job_peak().unwrap_or_default().min(peak);
    let label = match gpu.job_peak() {
        Some(own) => format!("job: {own} of {total}"),
        None => format!("all: {peak} of {total}"),
    };
    Some(MemoryBar { total, others: Mib(peak.0 - own.0), own, label })
}
