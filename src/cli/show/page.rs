//! A report as one HTML page, with no script and nothing to fetch.

use super::chart::{Line, chart, sparkline};
use super::escape;
use super::picture::{self, Scene};
use super::report::{GPU_TITLES, RANK_TITLES, command, gpu_row, headline, rank_row};
use crate::finding::{Finding, Severity};
use crate::report::{Gpu, RankFigures, Report};
use crate::sample::{GpuRecord, RankRecord, Recording, Series, ThreadRecord};
use crate::units::{counted, mean};

/// Nodes past this many are only in the table of GPUs.
const MAX_NODES: usize = 32;

/// Darker kin of the picture's colours, so that a GPU keeps its hue.
const COLOURS: [&str; 8] =
    ["#1f6fb2", "#d9730d", "#1f9468", "#c2458f", "#9c9310", "#6f52bd", "#c9452a", "#2a9db0"];

pub fn html(report: &Report) -> String {
    let mut body = format!(
        "<p class=\"quiet\">gpurun report</p>\n<h1>{}</h1>\n<p><code>{}</code></p>\n<p>{}</p>\n",
        escape(&report.findings[0].title),
        escape(&command(report)),
        escape(&headline(report)),
    );
    body.extend(report.findings.iter().map(finding));
    if !report.gaps.is_empty() {
        body += &format!(
            "<div class=\"finding\"><h3>Missing from this report</h3>{}</div>\n",
            list(&report.gaps)
        );
    }
    if !report.gpus.is_empty() {
        body += &table(&GPU_TITLES, report.gpus.iter().map(|gpu| cells(gpu_row(gpu))));
    }
    let mut nodes: Vec<&Recording> = Vec::new();
    for part in &report.run.parts {
        if nodes.iter().all(|known| known.host != part.recording.host) {
            nodes.push(&part.recording);
        }
    }
    body.extend(nodes.iter().take(MAX_NODES).map(|recording| node(report, recording)));
    if nodes.len() > MAX_NODES {
        let more = counted(nodes.len() - MAX_NODES, "more node");
        body += &format!(
            "<p>For the timelines of {more}, name their recordings to <code>gpurun report</code>.</p>\n"
        );
    }
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>gpurun: {}</title>\n<style>\n{}</style>\n</head>\n<body>\n{body}</body>\n</html>\n",
        escape(&report.findings[0].title),
        include_str!("page.css"),
    )
}

fn list(lines: &[String]) -> String {
    format!(
        "<ul>{}</ul>",
        lines.iter().map(|line| format!("<li>{}</li>", escape(line))).collect::<String>()
    )
}

fn finding(finding: &Finding) -> String {
    let class = if finding.severity == Severity::Note { finding.id } else { "warning" };
    let fix = finding
        .fix
        .as_ref()
        .map_or(String::new(), |fix| format!("<p><b>Try:</b> {}</p>", escape(fix)));
    format!(
        "<div class=\"finding {class}\"><h3>{}</h3>{}{fix}</div>\n",
        escape(&finding.title),
        list(&finding.evidence)
    )
}

fn cells(row: Vec<String>) -> String {
    row.iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect()
}

fn table(titles: &[&str], rows: impl Iterator<Item = String>) -> String {
    let head: String = titles.iter().map(|title| format!("<th>{title}</th>")).collect();
    let rows: String = rows.map(|row| format!("<tr>{row}</tr>\n")).collect();
    format!("<div class=\"wide\"><table>\n<tr>{head}</tr>\n{rows}</table></div>\n")
}

fn node(report: &Report, recording: &Recording) -> String {
    let gpus: Vec<&Gpu> =
        report.gpus.iter().filter(|gpu| gpu.recording.host == recording.host).collect();
    let ranks: Vec<&RankFigures> =
        report.ranks.iter().filter(|rank| rank.host == recording.host).collect();
    let most = ranks.iter().filter_map(|rank| rank.record.cores.peak()).fold(1.0, f64::max);
    let row = |rank: &&RankFigures| {
        let thread = |thread: &ThreadRecord| format!("{} {:.1} s", thread.name, thread.cpu_s);
        let threads: Vec<String> = rank
            .record
            .threads
            .iter()
            .filter(|thread| thread.cpu_s >= 0.05)
            .take(3)
            .map(thread)
            .collect();
        let line = sparkline(&rank.record.cores, report.seconds, most);
        format!("{}<td>{line}</td>{}", cells(rank_row(rank)), cells(vec![threads.join(", ")]))
    };
    format!(
        "<h2>Node {}</h2>\n<div class=\"charts\">\n{}{}</div>\n{}{}",
        escape(&recording.host),
        gpu_charts(&gpus, report.seconds),
        rank_charts(&ranks, report.seconds),
        placement(recording, &ranks),
        table(
            &[&RANK_TITLES[..], &["Cores over time", "CPU time by thread"]].concat(),
            ranks.iter().map(row)
        ),
    )
}

/// A chart's title, its figure, and the scale that a GPU gives it.
type GpuChart = (&'static str, fn(&GpuRecord) -> &Series, fn(&GpuRecord) -> Option<f64>);

const GPU_CHARTS: [GpuChart; 6] = [
    ("GPU busy, %", |gpu| &gpu.busy, |_| Some(100.0)),
    ("GPU memory, MiB", |gpu| &gpu.memory_mib, |gpu| Some(gpu.total_mib?.0 as f64)),
    ("Power, W", |gpu| &gpu.power_w, |gpu| gpu.power_limit_w),
    ("Clock, MHz", |gpu| &gpu.clock_mhz, |gpu| gpu.max_clock_mhz),
    ("PCIe to the GPU, MB/s", |gpu| &gpu.to_gpu_mbs, |gpu| gpu.link_mbs),
    ("PCIe from the GPU, MB/s", |gpu| &gpu.from_gpu_mbs, |gpu| gpu.link_mbs),
];

fn gpu_charts(gpus: &[&Gpu], seconds: f64) -> String {
    let draw = |(title, figure, scale): &GpuChart| {
        let line = |Gpu { record, .. }: &&Gpu| Line {
            label: format!("GPU {}", record.index),
            colour: COLOURS[record.index.0 % COLOURS.len()],
            series: figure(record).clone(),
        };
        let ceiling = gpus.iter().filter_map(|gpu| scale(gpu.record)).fold(1.0, f64::max);
        chart(title, &gpus.iter().map(line).collect::<Vec<_>>(), seconds, ceiling)
    };
    GPU_CHARTS.iter().filter(|_| !gpus.is_empty()).map(draw).collect()
}

type RankChart = (&'static str, fn(&RankRecord) -> &Series);

const RANK_CHARTS: [RankChart; 6] = [
    ("Cores used by a rank", |rank| &rank.cores),
    ("Its busiest thread, share of a core", |rank| &rank.busiest),
    ("Its threads waiting for a core", |rank| &rank.queued),
    ("Share of time waiting for storage", |rank| &rank.blocked),
    ("Its I/O, MB/s", |rank| &rank.io_mbs),
    ("Its memory, MiB", |rank| &rank.memory_mib),
];

fn rank_charts(ranks: &[&RankFigures], seconds: f64) -> String {
    let draw = |(title, figure): &RankChart| {
        let all: Vec<&Series> = ranks.iter().map(|rank| figure(rank.record)).collect();
        let line = |label: &str, colour, join| Line {
            label: label.into(),
            colour,
            series: Series::across(&all, join),
        };
        let mut lines = vec![line("mean of the ranks", "#37474f", mean)];
        if ranks.len() > 1 {
            lines.insert(
                0,
                line("highest", "#e0a3a3", |values| values.into_iter().reduce(f64::max)),
            );
        }
        chart(title, &lines, seconds, 1.0)
    };
    RANK_CHARTS.iter().map(draw).collect()
}

fn placement(recording: &Recording, ranks: &[&RankFigures]) -> String {
    let Ok(node) = crate::node::file::parse(&recording.node) else {
        return "<p class=\"none\">The recording's node cannot be read, so there is no picture of the placement.</p>\n".into();
    };
    let is_given = |gpu| ranks.iter().any(|rank| rank.record.gpus.contains(&gpu));
    let scene = Scene {
        headline: "Placement".into(),
        ranks: ranks
            .iter()
            .map(|RankFigures { record, .. }| (record.rank, &record.planned_cpus, &record.gpus[..]))
            .collect(),
        reasons: node
            .gpu_indices()
            .map(|gpu| if is_given(gpu) { "" } else { "not used" }.into())
            .collect(),
        node: &node,
    };
    format!("<div class=\"wide\">{}</div>\n", picture::svg(&scene))
}
