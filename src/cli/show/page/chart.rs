//! Timelines and bars. Only the lines are SVG: labels are HTML, so they keep their size at any width.

use maud::{Markup, html};

use super::scale::{Quantity, Scale};
use crate::sample::Series;

/// The size of a plot in its own coordinates.
const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 200.0;

/// Figures of one quantity over the run.
pub struct Timeline {
    pub title: String,
    pub quantity: Quantity,
    pub curves: Vec<Curve>,
    /// The most that the figure can be. The axis reaches it.
    pub ceiling: Option<Ceiling>,
}

pub struct Curve {
    pub label: String,
    /// One of the page's eight colours, in turn.
    pub colour: usize,
    pub series: Series,
}

pub struct Ceiling {
    pub name: &'static str,
    pub value: f64,
}

/// One row of a bar chart.
pub struct Bar {
    pub label: String,
    /// Its length, from 0 to 1.
    pub share: f64,
    pub value: String,
    /// Whether it is what the finding is about.
    pub stands_out: bool,
}

impl Timeline {
    pub fn draw(&self, seconds: f64) -> Markup {
        let peaks = self.curves.iter().filter_map(|curve| curve.series.peak());
        let Some(peak) = peaks.reduce(f64::max) else { return not_measured(&self.title) };
        let least = if self.quantity == Quantity::Percent { 100.0 } else { 1.0 };
        let ceiling = self.ceiling.as_ref().map_or(least, |ceiling| ceiling.value);
        let (values, times) =
            (Scale::of(self.quantity, peak.max(ceiling)), Scale::of_time(seconds));
        let plot = Plot { seconds: times.top, top: values.top };
        html! {
            figure.timeline {
                figcaption { (self.title) }
                div.plot {
                    @for tick in &values.ticks {
                        span.y style={ "bottom:" (css_share(tick.at)) } { (tick.label) }
                    }
                    svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                        aria-label=(self.title) { (self.lines(&plot, &values)) }
                    (time_labels(&times))
                }
                (self.legend())
            }
        }
    }

    fn lines(&self, plot: &Plot, values: &Scale) -> Markup {
        let level = |value: f64| format!("M0 {}H{WIDTH}", plot.y(value));
        let grid: String = values.ticks.iter().map(|tick| level(tick.at * values.top)).collect();
        html! {
            path.grid d=(grid) {}
            @if let Some(ceiling) = &self.ceiling { path.ceiling d=(level(ceiling.value)) {} }
            @if let [only] = &self.curves[..] {
                path.area.{ "c" (only.colour % 8) } d=(plot.area(&only.series)) {}
            }
            // The first curve matters most, so it lies on top.
            @for curve in self.curves.iter().rev() {
                path.line.{ "c" (curve.colour % 8) } d=(plot.line(&curve.series)) {}
            }
        }
    }

    fn legend(&self) -> Markup {
        let is_memory = self.quantity == Quantity::Mebibytes;
        html! {
            p.legend {
                @for Curve { label, colour, series } in &self.curves {
                    @if let Some(value) = if is_memory { series.peak() } else { series.mean() } {
                        span {
                            i.{ "c" (colour % 8) } {} (label)
                            (if is_memory { ": up to " } else { ": mean " })
                            b { (self.quantity.show(value)) }
                        } " "
                    }
                }
                @if let Some(Ceiling { name, value }) = self.ceiling {
                    span { i.dashes {} (name) ": " b { (self.quantity.show(value)) } }
                }
            }
        }
    }
}

pub fn not_measured(title: &str) -> Markup {
    html! { figure { figcaption { (title) } p.quiet { "Not measured" } } }
}

/// The labels under a plot.
pub fn time_labels(times: &Scale) -> Markup {
    html! {
        @for tick in &times.ticks { span.x style={ "left:" (css_share(tick.at)) } { (tick.label) } }
    }
}

pub fn css_share(share: f64) -> String {
    format!("{}%", (share.clamp(0.0, 1.0) * 1000.0).round() / 10.0)
}

pub fn bars(title: &str, bars: &[Bar]) -> Markup {
    if bars.is_empty() {
        return not_measured(title);
    }
    html! {
        figure {
            figcaption { (title) }
            div.bars {
                @for bar in bars {
                    span { (bar.label) }
                    div { i.c1[bar.stands_out].c0[!bar.stands_out] style={ "width:" (css_share(bar.share)) } {} }
                    b { (bar.value) }
                }
            }
        }
    }
}

/// A line without axes, for a table's cell.
pub fn sparkline(series: &Series, seconds: f64, top: f64) -> Markup {
    html! {
        svg.spark viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" {
            path.c0 d=(Plot { seconds, top }.area(series)) {}
        }
    }
}

/// The time and the value at the far edges of a plot.
struct Plot {
    seconds: f64,
    top: f64,
}

#[derive(Clone, Copy)]
struct Point {
    x: i32,
    y: i32,
}

impl Plot {
    fn y(&self, value: f64) -> i32 {
        (HEIGHT * (1.0 - (value / self.top).clamp(0.0, 1.0))).round() as i32
    }

    /// The corners of each stretch that was measured, from its first step's start to its last's end.
    fn stretches(&self, series: &Series) -> Vec<Vec<Point>> {
        let point = |step: f64, value: f32| Point {
            x: ((step * series.step_s() / self.seconds).clamp(0.0, 1.0) * WIDTH).round() as i32,
            y: self.y(value.into()),
        };
        let (mut stretches, mut start) = (Vec::new(), 0.0);
        for chunk in series.values().chunk_by(|a, b| a.is_some() == b.is_some()) {
            let end = start + chunk.len() as f64;
            if let (Some(first), Some(last)) = (chunk[0], chunk[chunk.len() - 1]) {
                let middles = chunk.iter().flatten().enumerate();
                let mut points = vec![point(start, first)];
                points.extend(middles.map(|(i, &value)| point(start + i as f64 + 0.5, value)));
                points.push(point(end, last));
                stretches.push(points);
            }
            start = end;
        }
        stretches
    }

    fn line(&self, series: &Series) -> String {
        self.stretches(series).iter().map(|points| path_through(points)).collect()
    }

    fn area(&self, series: &Series) -> String {
        let close =
            |points: &Vec<Point>| format!("{}V{HEIGHT}H{}z", path_through(points), points[0].x);
        self.stretches(series).iter().map(close).collect()
    }
}

/// Relative moves, with a level stretch as one, keep the page small.
fn path_through(points: &[Point]) -> String {
    let (mut path, mut at) = (format!("M{} {}l", points[0].x, points[0].y), points[0]);
    for (i, &point) in points.iter().enumerate().skip(1) {
        let goes_on_level = points.get(i + 1).is_some_and(|next| next.y == point.y);
        if at.y != point.y || !goes_on_level {
            path += &format!(" {} {}", point.x - at.x, point.y - at.y);
            at = point;
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_a_gap_where_nothing_was_measured() {
        let series = Series::of(1.0, [Some(50.0), Some(50.0), None, Some(100.0)]);
        let line = Plot { seconds: 4.0, top: 100.0 }.line(&series);
        assert_eq!(line, "M0 100l 300 0M450 0l 150 0");
    }
}
