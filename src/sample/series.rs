//! A figure over time, in a fixed amount of memory however long the run.

use serde::{Deserialize, Serialize};

const MAX_POINTS: usize = 200;
const FIRST_STEP: f64 = 0.25;

/// A figure's mean over equal steps of time, from the recording's start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// The length of a step in seconds. It doubles whenever there would be too many.
    pub step_s: f64,
    /// One mean per step; `None` where nothing was measured.
    #[serde(serialize_with = "rounded")]
    pub values: Vec<Option<f32>>,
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

impl Series {
    /// Says that the figure was `value` throughout `span`.
    pub fn add(&mut self, span: Span, value: impl Into<Option<f64>>) {
        let Some(value) = value.into().filter(|value| value.is_finite()) else { return };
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
        let blank = Series {
            step_s: self.step_s * 2.0,
            values: vec![None; count],
            measured: vec![0.0; count],
        };
        let old = std::mem::replace(self, blank);
        for (i, (value, seconds)) in old.values.into_iter().zip(old.measured).enumerate() {
            self.blend(i / 2, value.unwrap_or_default(), seconds);
        }
    }

    /// The middle of each step that was measured, with its value.
    pub fn points(&self) -> impl Iterator<Item = (f64, f64)> + '_ {
        let point = |(i, value): (usize, &Option<f32>)| {
            Some(((i as f64 + 0.5) * self.step_s, f64::from((*value)?)))
        };
        self.values.iter().enumerate().filter_map(point)
    }

    /// The value at a time.
    pub fn at(&self, seconds: f64) -> Option<f64> {
        self.values.get((seconds / self.step_s) as usize).copied()?.map(f64::from)
    }

    /// One series made of many, step by step.
    pub fn across(all: &[&Series], join: fn(Vec<f64>) -> Option<f64>) -> Series {
        let step_s = all.iter().map(|series| series.step_s).fold(FIRST_STEP, f64::max);
        let value = |i: usize| {
            let time = (i as f64 + 0.5) * step_s;
            join(all.iter().filter_map(|series| series.at(time)).collect())
                .map(|value| value as f32)
        };
        Series { step_s, values: (0..MAX_POINTS).map(value).collect(), measured: Vec::new() }
    }

    /// The mean over the time that was measured.
    pub fn mean(&self) -> Option<f64> {
        crate::units::mean(self.points().map(|(_, value)| value))
    }

    /// The highest step.
    pub fn peak(&self) -> Option<f64> {
        self.points().map(|(_, value)| value).reduce(f64::max)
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
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&series.values.len()));
        assert!((series.mean().unwrap() - 25.0).abs() < 0.5, "{:?}", series.mean());
        assert_eq!((series.at(1000.0), series.at(2e6)), (Some(100.0), Some(0.0)));
    }

    #[test]
    fn time_that_was_not_measured_is_not_zero() {
        let mut series = Series::default();
        series.add(Span { from: 0.0, to: 0.5 }, None);
        assert_eq!(series.mean(), None);
        series.add(Span { from: 0.5, to: 1.0 }, 80.0);
        assert_eq!(series.values, [None, None, Some(80.0), Some(80.0)]);
        assert_eq!(series.mean(), Some(80.0));
    }
}
