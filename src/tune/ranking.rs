//! Which setting is best, and which others cannot be told from it.

use serde::Serialize;

use super::candidate::Candidate;
use super::metric::Metric;
use super::statistics::{Noise, Summary};

/// How a setting did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Best,
    /// It cannot be told from the best.
    Tie,
    Worse,
    Failed,
    NotRun,
}

/// A setting, and how it did.
pub struct Ranked<'a> {
    pub candidate: &'a Candidate,
    pub standing: Standing,
}

/// The settings of a sweep, compared.
pub struct Ranking<'a> {
    /// From best to worst.
    pub places: Vec<Ranked<'a>>,
    pub noise: Noise,
}

/// A setting that has failed even once has no figures to compete with.
fn competing(candidate: &Candidate) -> Option<Summary> {
    if candidate.failure().is_some() { None } else { candidate.summary() }
}

impl<'a> Ranking<'a> {
    pub fn of(candidates: &'a [Candidate], metric: &Metric) -> Ranking<'a> {
        let summaries: Vec<Summary> = candidates.iter().filter_map(Candidate::summary).collect();
        let noise = Noise::of(&summaries);
        let sign = if metric.higher_is_better() { -1.0 } else { 1.0 };
        let cost = |candidate| competing(candidate).map_or(f64::INFINITY, |own| own.median * sign);
        let mut order: Vec<&Candidate> = candidates.iter().collect();
        order.sort_by(|a, b| cost(a).total_cmp(&cost(b)));

        let best = order.first().and_then(|candidate| competing(candidate));
        let rank = |(place, candidate): (usize, &'a Candidate)| {
            let standing = match competing(candidate).zip(best) {
                Some(_) if place == 0 => Standing::Best,
                Some((own, best)) if noise.hides(&own, &best) => Standing::Tie,
                Some(_) => Standing::Worse,
                None if candidate.failure().is_some() => Standing::Failed,
                None => Standing::NotRun,
            };
            Ranked { candidate, standing }
        };
        let mut places: Vec<Ranked> = order.into_iter().enumerate().map(rank).collect();
        places.sort_by_key(|place| place.standing);
        Ranking { places, noise }
    }

    /// The best setting, if any has a result.
    pub fn best(&self) -> Option<&'a Candidate> {
        let first = self.places.first().filter(|place| place.standing == Standing::Best)?;
        Some(first.candidate)
    }

    /// How many other settings cannot be told from the best.
    pub fn ties(&self) -> usize {
        self.places.iter().filter(|place| place.standing == Standing::Tie).count()
    }
}
