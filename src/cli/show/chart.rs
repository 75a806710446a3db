//! Timelines as small SVG pictures.

use maud::{Markup, html};

use crate::sample::Series;
use crate::units::elapsed;

/// The area inside a chart's axes, and the margins that hold their labels.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 110.0;
const LEFT: f64 = 46.0;
const TOP: f64 = 8.0;

/// One line of a chart.
pub struct Curve {
    pub label: String,
    pub colour: &'static str,
    pub series: Series,
}

/// An area to draw in, and the time and the value at its far edges.
struct Plot {
    width: f64,
    height: f64,
    seconds: f64,
    top: f64,
}

/// A chart of curves over a run of `seconds`. Its scale reaches `ceiling` at least.
pub fn chart(title: &str, curves: &[Curve], seconds: f64, ceiling: f64) -> Markup {
    let Some(peak) = curves.iter().filter_map(|curve| curve.series.peak()).reduce(f64::max) else {
        return html! { figure { figcaption { (title) } p.none { "Not measured" } } };
    };
    let top = if peak <= ceiling { ceiling } else { round_up(peak) };
    let plot = Plot { width: WIDTH, height: HEIGHT, seconds, top };
    let view = format!("0 0 {} {}", LEFT + WIDTH + 4.0, TOP + HEIGHT + 20.0);
    html! {
        figure {
            figcaption { (title) }
            svg viewBox=(view) role="img" aria-label=(title) {
                (axes(&plot))
                @for curve in curves {
                    path.line transform={ "translate(" (LEFT) " " (TOP) ")" }
                        stroke=(curve.colour) d=(plot.path(&curve.series)) {}
                }
            }
            p {
                @for curve in curves {
                    span { i style={ "background:" (curve.colour) } {} (curve.label) } " "
                }
            }
        }
    }
}

/// Grid lines with their values, and times, at the start, the middle and the end of each axis.
fn axes(plot: &Plot) -> Markup {
    html! {
        @for (share, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
            @let y = TOP + HEIGHT * (1.0 - share);
            @let value = (plot.top * share * 100.0).round() / 100.0;
            path.grid d={ "M" (LEFT) " " (y) "h" (WIDTH) } {}
            text x=(LEFT - 5.0) y=(y + 4.0) text-anchor="end" { (value) }
            text x=(LEFT + WIDTH * share) y=(TOP + HEIGHT + 16.0) text-anchor=(anchor) {
                (elapsed(plot.seconds * share))
            }
        }
    }
}

/// A line without axes, for a table's cell.
pub fn sparkline(series: &Series, seconds: f64, top: f64) -> Markup {
    let plot = Plot { width: 120.0, height: 16.0, seconds, top };
    html! {
        svg width="120" height="20" viewBox="0 -2 120 20" {
            path.grid d="M0 16h120" {}
            path.line.spark d=(plot.path(series)) {}
        }
    }
}

impl Plot {
    /// Steps, with a break wherever nothing was measured.
    fn path(&self, series: &Series) -> String {
        let x = |step: usize| {
            (step as f64 * series.step_s() / self.seconds).clamp(0.0, 1.0) * self.width
        };
        let y = |value: f32| {
            let share = (f64::from(value) / self.top).clamp(0.0, 1.0);
            format!("{:.1}", self.height * (1.0 - share))
        };
        let levels: Vec<Option<String>> =
            series.values().iter().map(|value| value.map(y)).collect();
        let (mut path, mut step, mut is_drawing) = (String::new(), 0, false);
        for flat in levels.chunk_by(|a, b| a == b) {
            if let Some(y) = &flat[0] {
                path += &if is_drawing { format!("V{y}") } else { format!("M{:.1} {y}", x(step)) };
                path += &format!("H{:.1}", x(step + flat.len()));
            }
            step += flat.len();
            is_drawing = flat[0].is_some();
        }
        path
    }
}

/// The next of 1, 2, 4, 6, 8, 10, 20...
fn round_up(value: f64) -> f64 {
    let powers = std::iter::successors(Some(1.0), |power: &f64| Some(power * 10.0));
    let mut rounds = powers.flat_map(|power| [1.0, 2.0, 4.0, 6.0, 8.0].map(|step| step * power));
    rounds.find(|&round| round >= value).unwrap_or(value)
}
