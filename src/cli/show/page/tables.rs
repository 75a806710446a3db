//! The page's tables, with the same rows as the printed ones.

use std::time::Duration;

use maud::{Markup, html};

use super::chart::sparkline;
use crate::cli::show::report_text::{GPU_TITLES, gpu_row, rank_row, rank_titles};
use crate::report::{GpuFigures, RankFigures, RunFigures};
use crate::sample::{RankRecord, ThreadRecord};
use crate::units::{elapsed, rough_time};

/// More rows than this are left to the JSON.
const MAX_ROWS: usize = 128;

/// The run's GPUs; of very many, the least busy.
pub fn gpus(run: &RunFigures) -> Markup {
    let mut gpus: Vec<&GpuFigures> = run.gpus.iter().collect();
    if gpus.len() > MAX_ROWS {
        gpus.sort_by(|a, b| a.busy().unwrap_or(0.0).total_cmp(&b.busy().unwrap_or(0.0)));
    }
    let rows = gpus.iter().take(MAX_ROWS).map(|gpu| cells(&gpu_row(gpu)));
    html! {
        @if gpus.len() > MAX_ROWS {
            p.quiet { "These are the " (MAX_ROWS) " least busy. " code { "report.json" } " has all." }
        }
        (table(&GPU_TITLES, rows))
    }
}

/// Some ranks, with their `records` that have the timelines. What a rank did comes first.
pub fn ranks(run: &RunFigures, ranks: &[&RankFigures], records: &[RankRecord]) -> Markup {
    let most_cores = records.iter().filter_map(|rank| rank.cores.peak()).fold(1.0, f64::max);
    let row = |(rank, record): (&&RankFigures, &RankRecord)| {
        let row = rank_row(rank);
        html! {
            (cells(&row[..1]))
            td.threads { (busiest_threads(&record.threads)) }
            td { (sparkline(&record.cores, run.seconds, most_cores)) }
            (cells(&row[1..]))
        }
    };
    let titles = rank_titles(run);
    let mut titles: Vec<&str> = titles.iter().map(String::as_str).collect();
    titles.splice(1..1, ["CPU time by thread", "Cores over time"]);
    html! {
        (table(&titles, ranks.iter().zip(records).take(MAX_ROWS).map(row)))
        @if ranks.len() > MAX_ROWS {
            p.quiet { "These are the first " (MAX_ROWS) ". " code { "report.json" } " has all." }
        }
    }
}

/// `solver 12.0 s, io 0.4 s`.
fn busiest_threads(threads: &[ThreadRecord]) -> Markup {
    let shown = threads.iter().filter(|thread| thread.cpu_s >= 0.05).take(2);
    let time = |seconds: f64| match Duration::try_from_secs_f64(seconds.min(1e12)) {
        Ok(time) if seconds >= 60.0 => rough_time(time),
        _ => elapsed(seconds),
    };
    html! {
        @for (i, thread) in shown.enumerate() {
            @if i > 0 { ", " }
            span { (thread.name) " " (time(thread.cpu_s)) }
        }
    }
}

/// A long list of CPUs may break after its commas.
fn cells(row: &[String]) -> Markup {
    html! {
        @for cell in row {
            @if cell.contains([',', '(']) {
                td.long { @for (i, part) in cell.split_inclusive(',').enumerate() { @if i > 0 { wbr; } (part) } }
            } @else {
                td { (cell) }
            }
        }
    }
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
