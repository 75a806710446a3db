//! Timelines as small SVG pictures.

use super::escape;
use crate::sample::Series;
use crate::units::elapsed;

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 110.0;
const LEFT: f64 = 46.0;
const TOP: f64 = 8.0;

/// One line of a chart.
pub struct Line {
    pub label: String,
    pub colour: &'static str,
    pub series: Series,
}

/// A chart of lines over a run of `seconds`. Its scale reaches `ceiling` at least.
pub fn chart(title: &str, lines: &[Line], seconds: f64, ceiling: f64) -> String {
    let Some(peak) = lines.iter().filter_map(|line| line.series.peak()).reduce(f64::max) else {
        return format!(
            "<figure><figcaption>{}</figcaption><p class=\"none\">Not measured</p></figure>\n",
            escape(title)
        );
    };
    let top = if peak <= ceiling { ceiling } else { round_up(peak) };
    let mut body = String::new();
    for share in [0.0, 0.5, 1.0] {
        let (x, y) = (LEFT + WIDTH * share, TOP + HEIGHT * (1.0 - share));
        let anchor = ["start", "middle", "end"][(share * 2.0) as usize];
        body += &format!(
            "<path class=\"grid\" d=\"M{LEFT} {y}h{WIDTH}\"/><text x=\"{}\" y=\"{}\" text-anchor=\"end\">{}</text>\
             <text x=\"{x}\" y=\"{}\" text-anchor=\"{anchor}\">{}</text>",
            LEFT - 5.0,
            y + 4.0,
            (top * share * 100.0).round() / 100.0,
            TOP + HEIGHT + 16.0,
            elapsed(seconds * share),
        );
    }
    let mut legend = String::new();
    for Line { label, colour, series } in lines {
        let path = path(series, (seconds, top), (WIDTH, HEIGHT));
        body += &format!(
            "<path class=\"line\" transform=\"translate({LEFT} {TOP})\" stroke=\"{colour}\" d=\"{path}\"/>"
        );
        legend += &format!("<span><i style=\"background:{colour}\"></i>{}</span> ", escape(label));
    }
    let (title, size) = (escape(title), format!("{} {}", LEFT + WIDTH + 4.0, TOP + HEIGHT + 20.0));
    format!(
        "<figure><figcaption>{title}</figcaption><svg viewBox=\"0 0 {size}\" role=\"img\" aria-label=\"{title}\">{body}</svg><p>{legend}</p></figure>\n"
    )
}

/// A line without axes, for a table's cell.
pub fn sparkline(series: &Series, seconds: f64, top: f64) -> String {
    let path = path(series, (seconds, top), (120.0, 16.0));
    format!(
        "<svg width=\"120\" height=\"20\" viewBox=\"0 -2 120 20\"><path class=\"grid\" d=\"M0 16h120\"/><path class=\"line spark\" d=\"{path}\"/></svg>"
    )
}

/// Steps, with a break wherever nothing was measured.
fn path(series: &Series, (seconds, top): (f64, f64), (width, height): (f64, f64)) -> String {
    let x = |step: usize| (step as f64 * series.step_s / seconds).clamp(0.0, 1.0) * width;
    let y = |value: &Option<f32>| {
        value.map(|value| {
            format!("{:.1}", height * (1.0 - (f64::from(value) / top).clamp(0.0, 1.0)))
        })
    };
    let levels: Vec<Option<String>> = series.values.iter().map(y).collect();
    let (mut path, mut step, mut is_drawing) = (String::new(), 0, false);
    for run in levels.chunk_by(|a, b| a == b) {
        if let Some(y) = &run[0] {
            path += &if is_drawing { format!("V{y}") } else { format!("M{:.1} {y}", x(step)) };
            path += &format!("H{:.1}", x(step + run.len()));
        }
        (step, is_drawing) = (step + run.len(), run[0].is_some());
    }
    path
}

/// The next of 1, 2, 4, 6, 8, 10, 20...
fn round_up(value: f64) -> f64 {
    let powers = std::iter::successors(Some(1.0), |power: &f64| Some(power * 10.0));
    let mut rounds = powers.flat_map(|power| [1.0, 2.0, 4.0, 6.0, 8.0].map(|step| step * power));
    rounds.find(|&round| round >= value).unwrap_or(value)
}
