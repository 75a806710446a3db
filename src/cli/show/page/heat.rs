//! All GPUs of a run over time, as a heat map whose size does not grow with the run.

use maud::{Markup, html};

use super::chart::{css_share, time_labels};
use super::scale::Scale;
use super::timelines::WholeRecordings;
use crate::report::{GpuFigures, RunFigures};
use crate::sample::Series;
use crate::units::mean;

const MAX_ROWS: usize = 128;
const MAX_COLUMNS: f64 = 200.0;
/// The page has a colour for each: 0 to 10%, and so on.
const LEVELS: usize = 10;
const LABEL_HEIGHT: usize = 16;

/// Nothing for a run that has so few GPUs that one timeline shows them.
pub fn map(run: &RunFigures, whole: &WholeRecordings) -> Markup {
    if run.busy().is_none() || (run.has_one_node() && run.gpus.len() <= 4) {
        return html! {};
    }
    let (rows, explanation) = rows(&run.gpus);
    let times = Scale::of_time(run.seconds);
    let loads: Vec<Series> = rows.iter().map(|gpu| whole.gpu(gpu).busy).collect();
    let step_s = loads.iter().map(Series::step_s).fold(times.top / MAX_COLUMNS, f64::max);
    let columns = (times.top / step_s).ceil().max(1.0) as usize;
    let mut paths = vec![String::new(); LEVELS];
    for (y, busy) in loads.iter().enumerate() {
        let mut x = 0;
        for same in levels(busy, step_s, columns).chunk_by(|a, b| a == b) {
            if let Some(level) = same[0] {
                paths[level] += &format!("M{x} {y}.5h{}", same.len());
            }
            x += same.len();
        }
    }
    let row_height = (384 / rows.len()).clamp(3, 20);
    html! {
        section.card {
            figure.heat {
                figcaption { "GPU busy, across the job" }
                div.plot style={ "height:" (rows.len() * row_height) "px" } {
                    (labels(&rows, row_height, run))
                    svg viewBox={ "0 0 " (format!("{:.2}", times.top / step_s)) " " (rows.len()) } preserveAspectRatio="none"
                        role="img" aria-label="How busy each GPU was over time" {
                        @for (level, path) in paths.iter().enumerate() {
                            @if !path.is_empty() { path.{ "h" (level) } d=(path) {} }
                        }
                    }
                    (time_labels(&times))
                }
                p.legend {
                    span.ramp { "0% " @for level in 0..LEVELS { i.{ "h" (level) } {} } " 100%" }
                    " " (explanation) " A blank was not measured."
                }
            }
        }
    }
}

/// The GPU to draw in each row, and a sentence on that. Where a row must stand for many GPUs, a
/// mean would hide the one that is idle.
fn rows<'a>(gpus: &'a [GpuFigures<'a>]) -> (Vec<&'a GpuFigures<'a>>, String) {
    if gpus.len() <= MAX_ROWS {
        return (gpus.iter().collect(), "Each row is one GPU.".into());
    }
    let nodes: Vec<&[GpuFigures]> =
        gpus.chunk_by(|a, b| a.recording.host == b.recording.host).collect();
    let per_row = nodes.len().div_ceil(MAX_ROWS);
    let rows = nodes.chunks(per_row).filter_map(|nodes| {
        nodes.iter().copied().flatten().min_by(|a, b| load(a).total_cmp(&load(b)))
    });
    let group = if per_row == 1 { "one node".into() } else { format!("{per_row} nodes") };
    (rows.collect(), format!("Each row is the least busy GPU of {group}."))
}

fn load(gpu: &GpuFigures) -> f64 {
    gpu.busy().unwrap_or(f64::MAX)
}

/// The level of each column. A node that ended early may have shorter steps than a column.
fn levels(busy: &Series, step_s: f64, columns: usize) -> Vec<Option<usize>> {
    let level = |column: usize| {
        let looks = [0.25, 0.75].map(|part| (column as f64 + part) * step_s);
        let percent = mean(looks.into_iter().filter_map(|time| busy.at(time)))?;
        Some(((percent / 100.0 * LEVELS as f64) as usize).min(LEVELS - 1))
    };
    (0..columns).map(level).collect()
}

/// As many names as fit. They are counted from the least busy row, which is always named.
fn labels(rows: &[&GpuFigures], row_height: usize, run: &RunFigures) -> Markup {
    let is_row_per_gpu = rows.len() == run.gpus.len();
    let every = LABEL_HEIGHT.div_ceil(row_height);
    let lowest = (0..rows.len()).min_by(|&a, &b| load(rows[a]).total_cmp(&load(rows[b])));
    let lowest = lowest.unwrap_or(0);
    html! {
        @for (y, gpu) in rows.iter().enumerate().skip(lowest % every).step_by(every) {
            @let from_bottom = 1.0 - (y as f64 + 0.5) / rows.len() as f64;
            span.y.lowest[y == lowest] style={ "bottom:" (css_share(from_bottom)) } {
                @if !run.has_one_node() { (short_host(&gpu.recording.host)) }
                @if is_row_per_gpu || y == lowest { " GPU " (gpu.record.index) }
            }
        }
    }
}

fn short_host(host: &str) -> &str {
    host.split('.').next().unwrap_or(host)
}
