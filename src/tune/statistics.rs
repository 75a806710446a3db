//! A setting's figures, and whether a difference between two settings is more than noise.

use crate::units::mean;

/// No difference under this share counts, however steady the runs were.
const LEAST_DIFFERENCE: f64 = 0.02;

/// One setting's figures.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    pub count: usize,
    /// The standard deviation as a share of the mean, if there are two runs.
    scatter: Option<f64>,
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

impl Summary {
    pub fn of(values: &[f64]) -> Option<Summary> {
        let (centre, count) = (mean(values.iter().copied())?, values.len());
        let squares: f64 = values.iter().map(|value| (value - centre).powi(2)).sum();
        let scatter = (squares / (count - 1) as f64).sqrt() / centre.abs();
        Some(Summary {
            median: median(values.to_vec())?,
            min: values.iter().copied().reduce(f64::min)?,
            max: values.iter().copied().reduce(f64::max)?,
            scatter: scatter.is_finite().then_some(scatter),
            count,
        })
    }
}

/// The noise of a whole sweep. Three runs say little of one setting's, so all settings are pooled.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    /// The typical scatter; `None` if no setting ran twice.
    pub share: Option<f64>,
    freedom: usize,
}

impl Noise {
    pub fn of(summaries: &[Summary]) -> Noise {
        Noise {
            share: median(summaries.iter().filter_map(|summary| summary.scatter).collect()),
            freedom: summaries.iter().map(|summary| summary.count - 1).sum(),
        }
    }

    /// Whether two settings' runs overlap, or their medians are closer than noise would put them.
    pub fn hides(self, a: &Summary, b: &Summary) -> bool {
        let error =
            self.share.unwrap_or(0.0) * (1.0 / a.count as f64 + 1.0 / b.count as f64).sqrt();
        let margin = (student_99(self.freedom) * error).max(LEAST_DIFFERENCE);
        let overlap = a.min <= b.max && b.min <= a.max;
        overlap || (a.median - b.median).abs() <= margin * a.median.abs().min(b.median.abs())
    }
}

/// The two-sided 99% point of Student's t distribution.
fn student_99(freedom: usize) -> f64 {
    const FIRST: [f64; 8] = [63.66, 9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36];
    FIRST.get(freedom.saturating_sub(1)).copied().unwrap_or(2.58 + 6.0 / freedom as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_tie(runs: &[&[f64]]) -> bool {
        let all: Vec<Summary> = runs.iter().filter_map(|values| Summary::of(values)).collect();
        Noise::of(&all).hides(&all[0], &all[1])
    }

    #[test]
    fn a_difference_counts_only_beyond_the_noise() {
        assert!(!is_tie(&[&[10.0, 10.1, 9.9], &[11.0, 11.1, 10.9]]));
        assert!(is_tie(&[&[10.0, 10.4, 9.0], &[11.0, 12.0, 10.5]]));
        assert!(is_tie(&[&[100.0; 3], &[101.0; 3]]));
        assert!(is_tie(&[&[0.0; 3], &[0.0; 3]]));
        assert!(!is_tie(&[&[0.0], &[-1.0]]));
    }

    #[test]
    fn one_slow_run_hides_no_clear_difference() {
        assert!(!is_tie(&[&[10.0, 10.1, 9.9], &[15.0, 15.1, 90.0], &[20.0, 20.2, 19.9]]));
    }
}
