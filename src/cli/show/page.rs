//! A report as one HTML page, with no script and nothing to fetch.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart::{Curve, chart, sparkline};
use super::picture::{self, DrawnRank, Scene};
use super::report_text::{GPU_TITLES, command, gpu_row, headline, rank_row, rank_titles};
use crate::finding::{Finding, Severity};
use crate::report::{GpuFigures, RankFigures, RunFigures, RunReport};
use crate::sample::{GpuRecord, RankRecord, Recording, Series, ThreadRecord};
use crate::units::mean;

/// Nodes past this many are only in the table of GPUs.
const MAX_NODES: usize = 32;

/// Darker shades of the picture's colours, so that a GPU keeps its hue.
const COLOURS: [&str; 8] =
    ["#1f6fb2", "#d9730d", "#1f9468", "#c2458f", "#9c9310", "#6f52bd", "#c9452a", "#2a9db0"];

pub fn html(report: &RunReport) -> String {
    let shown = report.run.saved.iter().take(MAX_NODES + 1);
    let whole: Vec<Recording> = shown.filter_map(|saved| saved.whole().ok()).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { "gpurun: " (report.verdict().title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { (overview(report)) @if !whole.is_empty() { (nodes(&RunFigures::of(whole.iter().collect()))) } }
        }
        "\n"
    };
    page.into_string()
}

/// The findings and the table of GPUs.
fn overview(report: &RunReport) -> Markup {
    let run = &report.figures;
    html! {
        p.quiet { "gpurun report" }
        h1 { (report.verdict().title) }
        p { code { (command(run)) } }
        p { (headline(run)) }
        @for found in &report.findings { (finding(found)) }
        @if !report.gaps.is_empty() {
            div.finding { h3 { "Missing from this report" } (list(&report.gaps)) }
        }
        @if !run.gpus.is_empty() {
            (table(&GPU_TITLES, run.gpus.iter().map(|gpu| cells(&gpu_row(gpu)))))
        }
    }
}

fn list(lines: &[String]) -> Markup {
    html! { ul { @for line in lines { li { (line) } } } }
}

fn finding(finding: &Finding) -> Markup {
    let class = if finding.severity == Severity::Note { finding.id } else { "warning" };
    html! {
        div.finding.(class) {
            h3 { (finding.title) }
            (list(&finding.evidence))
            @if let Some(fix) = &finding.fix { p { b { "Fix:" } " " (fix) } }
        }
    }
}

fn cells(row: &[String]) -> Markup {
    html! { @for cell in row { td { (cell) } } }
}

fn table(titles: &[&str], rows: impl Iterator<Item = Markup>) -> Markup {
    html! {
        div.wide {
            table {
                tr { @for title in titles { th { (title) } } }
                @for row in rows { tr { (row) } }
            }
        }
    }
}

/// A section for each node.
fn nodes(run: &RunFigures) -> Markup {
    let mut nodes: Vec<&Recording> = Vec::new();
    for &recording in &run.recordings {
        if nodes.iter().all(|known| known.host != recording.host) {
            nodes.push(recording);
        }
    }
    html! {
        @for recording in nodes.iter().take(MAX_NODES) { (node(run, recording)) }
        @if nodes.len() > MAX_NODES {
            p {
                "For the timelines of the other nodes, give their recordings to " code { "gpurun report" } "."
            }
        }
    }
}

fn node(run: &RunFigures, recording: &Recording) -> Markup {
    let gpus: Vec<&GpuFigures> =
        run.gpus.iter().filter(|gpu| gpu.recording.host == recording.host).collect();
    let ranks: Vec<&RankFigures> =
        run.ranks.iter().filter(|rank| rank.host == recording.host).collect();
    html! {
        h2 { "Node " (recording.host) }
        div.charts {
            @if !gpus.is_empty() { (gpu_charts(&gpus, run.seconds)) }
            (rank_charts(&ranks, run.seconds))
        }
        (placement(recording, &ranks))
        (rank_table(run, &ranks))
    }
}

fn rank_table(run: &RunFigures, ranks: &[&RankFigures]) -> Markup {
    let most_cores = ranks.iter().filter_map(|rank| rank.record.cores.peak()).fold(1.0, f64::max);
    let row = |rank: &&RankFigures| {
        html! {
            (cells(&rank_row(rank)))
            td { (sparkline(&rank.record.cores, run.seconds, most_cores)) }
            td { (busiest_threads(&rank.record.threads)) }
        }
    };
    let titles = rank_titles(run);
    let titles: Vec<&str> = titles
        .iter()
        .map(String::as_str)
        .chain(["Cores over time", "CPU time by thread"])
        .collect();
    table(&titles, ranks.iter().map(row))
}

/// `solver 12.0 s, io 0.4 s`.
fn busiest_threads(threads: &[ThreadRecord]) -> String {
    let shown = threads.iter().filter(|thread| thread.cpu_s >= 0.05).take(3);
    let times: Vec<String> =
        shown.map(|thread| format!("{} {:.1} s", thread.name, thread.cpu_s)).collect();
    times.join(", ")
}

fn gpu_charts(gpus: &[&GpuFigures], seconds: f64) -> Markup {
    // `limit` is the most that the figure can be on a GPU, which sets the scale.
    let draw = |title, figure: fn(&GpuRecord) -> &Series, limit: fn(&GpuRecord) -> Option<f64>| {
        let curve = |GpuFigures { record, .. }: &&GpuFigures| Curve {
            label: format!("GPU {}", record.index),
            colour: COLOURS[record.index.0 % COLOURS.len()],
            series: figure(record).clone(),
        };
        let curves: Vec<Curve> = gpus.iter().map(curve).collect();
        let ceiling = gpus.iter().filter_map(|gpu| limit(gpu.record)).fold(1.0, f64::max);
        chart(title, &curves, seconds, ceiling)
    };
    html! {
        (draw("GPU busy, %", |gpu| &gpu.busy, |_| Some(100.0)))
        (draw("GPU memory, MiB", |gpu| &gpu.memory_mib, |gpu| Some(gpu.total_mib?.0 as f64)))
        (draw("Power, W", |gpu| &gpu.power_w, |gpu| gpu.power_limit_w))
        (draw("Clock, MHz", |gpu| &gpu.clock_mhz, |gpu| gpu.max_clock_mhz))
        (draw("PCIe to the GPU, MB/s", |gpu| &gpu.to_gpu_mbs, |gpu| gpu.link_mbs))
        (draw("PCIe from the GPU, MB/s", |gpu| &gpu.from_gpu_mbs, |gpu| gpu.link_mbs))
    }
}

fn rank_charts(ranks: &[&RankFigures], seconds: f64) -> Markup {
    let draw = |title, figure: fn(&RankRecord) -> &Series| {
        let all: Vec<&Series> = ranks.iter().map(|rank| figure(rank.record)).collect();
        let curve = |label: &str, colour, join| Curve {
            label: label.into(),
            colour,
            series: Series::across(&all, join),
        };
        let mut curves = vec![curve("mean of the ranks", "#37474f", mean)];
        if ranks.len() > 1 {
            let highest = curve("highest", "#e0a3a3", |all| all.into_iter().reduce(f64::max));
            curves.insert(0, highest);
        }
        chart(title, &curves, seconds, 1.0)
    };
    html! {
        (draw("Cores used per rank", |rank| &rank.cores))
        (draw("Busiest thread of a rank, share of a core", |rank| &rank.busiest))
        (draw("Threads waiting for a core, per rank", |rank| &rank.queued))
        (draw("Share of time waiting for storage", |rank| &rank.blocked))
        (draw("I/O per rank, MB/s", |rank| &rank.io_mbs))
        (draw("Host memory per rank, MiB", |rank| &rank.memory_mib))
    }
}

fn placement(recording: &Recording, ranks: &[&RankFigures]) -> Markup {
    let Ok(node) = crate::node::file::parse(&recording.node) else {
        return html! {
            p.none { "The recording's node cannot be read, so there is no picture of the placement." }
        };
    };
    let is_given = |gpu| ranks.iter().any(|rank| rank.record.gpus.contains(&gpu));
    let reason = |gpu| if is_given(gpu) { String::new() } else { "not used".into() };
    let drawn = ranks.iter().map(|RankFigures { record, .. }| DrawnRank {
        number: record.rank,
        cpus: &record.planned_cpus,
        gpus: &record.gpus,
    });
    let scene = Scene {
        headline: "Placement".into(),
        ranks: drawn.collect(),
        reasons: node.gpu_indices().map(reason).collect(),
        node: &node,
    };
    html! { div.wide { (picture::draw(&scene)) } }
}
