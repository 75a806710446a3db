//! A figure over time, in a fixed amount of memory however long the run.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

const MAX_POINTS: usize = 200;
const FIRST_STEP: f64 = 0.25;

/// A figure's mean over equal steps of time, from the recording's start.
///
/// A large run has millions of these. So whoever reads them all [summarises](Series::summarise)
/// each, which leaves only its mean, its peak and its length.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Steps")]
pub struct Series(Kept);

#[derive(Clone, Debug, PartialEq)]
enum Kept {
    /// `None` if nothing has been measured.
    Steps(Option<Box<Steps>>),
    /// The length is in quarters of a second.
    Summary { mean: f64, peak: f32, length: NonZeroU32 },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Steps {
    /// The length of a step in seconds. It doubles whenever there would be too many.
    step_s: f64,
    /// One mean per step; `None` where nothing was measured.
    #[serde(serialize_with = "rounded")]
    values: Vec<Option<f32>>,
    /// For how many seconds of each step the figure was measured.
    #[serde(skip)]
    measured: Vec<f32>,
}

fn rounded<S: serde::Serializer>(values: &[Option<f32>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(values.iter().map(|value| value.map(|value| (value * 100.0).round() / 100.0)))
}

/// A stretch of time, in seconds from the recording's start.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub from: f64,
    pub to: f64,
}

impl Span {
    pub fn seconds(self) -> f64 {
        self.to - self.from
    }
}

impl Steps {
    fn add(&mut self, span: Span, value: f64) {
        self.step_s = self.step_s.max(FIRST_STEP);
        while span.to > self.step_s * MAX_POINTS as f64 {
            self.halve();
        }
        let end = (span.to / self.step_s).ceil() as usize;
        self.values.resize(end.max(self.values.len()), None);
        self.measured.resize(self.values.len(), 0.0);
        for i in (span.from / self.step_s) as usize..end {
            let start = i as f64 * self.step_s;
            let seconds = span.to.min(start + self.step_s) - span.from.max(start);
            self.blend(i, value as f32, seconds as f32);
        }
    }

    fn blend(&mut self, i: usize, value: f32, seconds: f32) {
        if seconds > 0.0 {
            self.measured[i] += seconds;
            let mean = self.values[i].get_or_insert(value);
            *mean += (value - *mean) * seconds / self.measured[i];
        }
    }

    fn halve(&mut self) {
        let count = self.values.len().div_ceil(2);
        let blank = Steps {
            step_s: self.step_s * 2.0,
            values: vec![None; count],
            measured: vec![0.0; count],
        };
        let old = std::mem::replace(self, blank);
        for (i, (value, seconds)) in old.values.into_iter().zip(old.measured).enumerate() {
            self.blend(i / 2, value.unwrap_or_default(), seconds);
        }
    }
}

impl Default for Series {
    fn default() -> Series {
        Series(Kept::Steps(None))
    }
}

impl From<Steps> for Series {
    fn from(steps: Steps) -> Series {
        Series(Kept::Steps(Some(Box::new(steps))))
    }
}

impl Serialize for Series {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.steps().unwrap_or(&Steps::default()).serialize(to)
    }
}

impl Series {
    /// A series of these values, each of which lasts `step_s` seconds.
    pub fn of(step_s: f64, values: impl IntoIterator<Item = Option<f64>>) -> Series {
        let values = values.into_iter().map(|value| Some(value? as f32)).collect();
        Steps { step_s, values, measured: Vec::new() }.into()
    }

    /// Says that the figure was `value` throughout `span`.
    pub fn add(&mut self, span: Span, value: impl Into<Option<f64>>) {
        let value = value.into().filter(|value| value.is_finite());
        if let (Kept::Steps(steps), Some(value)) = (&mut self.0, value) {
            steps.get_or_insert_default().add(span, value);
        }
    }

    /// Drops the steps. Only `mean`, `peak` and `measured_s` tell anything afterwards.
    pub fn summarise(&mut self) {
        let length = NonZeroU32::new((self.measured_s() / FIRST_STEP) as u32);
        let length = length.unwrap_or(NonZeroU32::MIN);
        self.0 = match self.mean().zip(self.peak()) {
            Some((mean, peak)) => Kept::Summary { mean, peak: peak as f32, length },
            None => Kept::Steps(None),
        };
    }

    fn steps(&self) -> Option<&Steps> {
        if let Kept::Steps(steps) = &self.0 { steps.as_deref() } else { None }
    }

    /// The length of a step in seconds.
    pub fn step_s(&self) -> f64 {
        self.steps().map_or(0.0, |steps| steps.step_s)
    }

    /// One mean per step; `None` where nothing was measured.
    pub fn values(&self) -> &[Option<f32>] {
        self.steps().map_or(&[], |steps| &steps.values)
    }

    /// The middle of each step that was measured, with its value.
    pub fn points(&self) -> impl Iterator<Item = (f64, f64)> + '_ {
        let step_s = self.step_s();
        let point = move |(i, value): (usize, &Option<f32>)| {
            Some(((i as f64 + 0.5) * step_s, f64::from((*value)?)))
        };
        self.values().iter().enumerate().filter_map(point)
    }

    /// The value at a time.
    pub fn at(&self, seconds: f64) -> Option<f64> {
        self.values().get((seconds / self.step_s()) as usize).copied()?.map(f64::from)
    }

    /// One series made of many, step by step.
    pub fn across(all: &[&Series], join: fn(Vec<f64>) -> Option<f64>) -> Series {
        let step_s = all.iter().map(|series| series.step_s()).fold(FIRST_STEP, f64::max);
        let value = |i: usize| {
            let time = (i as f64 + 0.5) * step_s;
            join(all.iter().filter_map(|series| series.at(time)).collect())
        };
        Series::of(step_s, (0..MAX_POINTS).map(value))
    }

    /// For how many seconds the figure was measured, in whole steps.
    pub fn measured_s(&self) -> f64 {
        match self.0 {
            Kept::Summary { length, .. } => f64::from(length.get()) * FIRST_STEP,
            Kept::Steps(_) => self.points().count() as f64 * self.step_s(),
        }
    }

    /// The mean over the time that was measured.
    pub fn mean(&self) -> Option<f64> {
        match self.0 {
            Kept::Summary { mean, .. } => Some(mean),
            Kept::Steps(_) => crate::units::mean(self.points().map(|(_, value)| value)),
        }
    }

    /// The highest step.
    pub fn peak(&self) -> Option<f64> {
        match self.0 {
            Kept::Summary { peak, .. } => Some(peak.into()),
            Kept::Steps(_) => self.points().map(|(_, value)| value).reduce(f64::max),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_takes_no_more_room_than_a_minute_and_keeps_its_mean() {
        let (mut series, month) = (Series::default(), 30 * 86_400);
        for second in (0..month).step_by(7) {
            let span = Span { from: second.into(), to: (second + 7).into() };
            series.add(span, if second < month / 4 { 100.0 } else { 0.0 });
        }
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&series.values().len()));
        assert!((series.mean().unwrap() - 25.0).abs() < 0.5, "{:?}", series.mean());
        assert_eq!((series.at(1000.0), series.at(2e6)), (Some(100.0), Some(0.0)));
    }

    #[test]
    fn time_that_was_not_measured_is_not_zero() {
        let mut series = Series::default();
        series.add(Span { from: 0.0, to: 0.5 }, None);
        assert_eq!(series.mean(), None);
        series.add(Span { from: 0.5, to: 1.0 }, 80.0);
        assert_eq!(series.values(), [None, None, Some(80.0), Some(80.0)]);
        assert_eq!(series.mean(), Some(80.0));
    }

    #[test]
    fn a_summary_is_small_and_gives_the_same_figures() {
        let text = r#"{"step_s":0.5,"values":[1.5,null,31504.25,0.1]}"#;
        let whole: Series = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&whole).unwrap(), text);
        let mut summary = whole.clone();
        summary.summarise();
        assert_eq!((summary.mean(), summary.peak()), (whole.mean(), whole.peak()));
        assert_eq!((summary.measured_s(), whole.measured_s()), (1.5, 1.5));
        assert!(summary.values().is_empty() && size_of::<Series>() <= 16);
    }
}
