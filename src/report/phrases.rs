//! Pieces of wording that several findings use.

use super::figures::{RankFigures, RunFigures};
use crate::sys::IdSet;
use crate::units::{elapsed, listed, percent};

/// `GPU 0 was busy 3% of 2 min 20 s`.
pub fn utilisation(run: &RunFigures) -> String {
    let loads: Vec<_> = run.loads().collect();
    let time = elapsed(run.seconds);
    match &loads[..] {
        [] => "the GPU's utilisation is not known".into(),
        [only] => format!("{} was busy {} of {time}", only.gpu.name(), percent(only.busy / 100.0)),
        _ => {
            let shares = range(loads.iter().map(|load| load.busy / 100.0));
            format!("the {} GPUs were busy {shares} of {time}", loads.len())
        }
    }
}

/// Shares as `3%`, or `3% to 9%`.
pub fn range(shares: impl Iterator<Item = f64> + Clone) -> String {
    let least = percent(shares.clone().fold(f64::MAX, f64::min));
    let most = percent(shares.fold(0.0, f64::max));
    if least == most { least } else { format!("{least} to {most}") }
}

/// `rank 3` or `ranks 0-7`; of very many, the first ones.
pub fn named(ranks: &IdSet) -> String {
    const RANGES: usize = 8;
    let shown: IdSet = ranks.ranges().take(RANGES).flatten().collect();
    match ranks.len() - shown.len() {
        0 => listed("rank", ranks),
        rest => format!("ranks {shown} and {rest} more"),
    }
}

/// The same, of ranks with their figures.
pub fn names_of(ranks: &[&RankFigures]) -> String {
    named(&ranks.iter().map(|rank| rank.record.rank).collect())
}

/// `1 core`, `2 cores`, `2.4 cores`.
pub fn cores(amount: f64) -> String {
    let rounded = (amount * 10.0).round() / 10.0;
    format!("{rounded} core{}", if rounded == 1.0 { "" } else { "s" })
}

/// The first few of some lines, and how many more there are.
pub fn a_few(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    const MOST: usize = 3;
    let mut lines = Vec::from_iter(lines);
    if lines.len() > MOST + 1 {
        let rest = lines.split_off(MOST).len();
        lines.push(format!("and {rest} more like these"));
    }
    lines
}
