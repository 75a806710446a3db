//! Sorting the files of many runs into runs, by their heads alone.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::pairing::partner;
use super::saved::{RecordingHead, SavedRecording};
use crate::sample;

/// Files by the rank that each starts with. Their heads are read only when they are needed, since
/// every node of a run asks, and so does every task of an array.
pub struct Catalog(BTreeMap<usize, SameFirstRank>);

#[derive(Default)]
struct SameFirstRank {
    files: Vec<PathBuf>,
    heads: OnceCell<Vec<RecordingHead>>,
}

impl SameFirstRank {
    /// Of the files that can be read.
    fn heads(&self) -> &[RecordingHead] {
        let read = |file: &PathBuf| RecordingHead::read(file).ok();
        self.heads.get_or_init(|| self.files.iter().filter_map(read).collect())
    }
}

/// From its name, unless a user has changed that.
fn first_rank(file: &Path) -> usize {
    let from_content = || SavedRecording::read(file.to_owned()).ok()?.ranks().min();
    sample::parse_name(file).map(|(_, rank)| rank).or_else(from_content).unwrap_or(0)
}

impl Catalog {
    pub fn of(files: &[PathBuf]) -> Catalog {
        let mut by_rank: BTreeMap<usize, SameFirstRank> = BTreeMap::new();
        for file in files {
            by_rank.entry(first_rank(file)).or_default().files.push(file.clone());
        }
        Catalog(by_rank)
    }

    /// All that can be read.
    pub fn heads(&self) -> impl Iterator<Item = &RecordingHead> {
        self.0.values().flat_map(SameFirstRank::heads)
    }

    /// Whether a file's head has been asked for, and could not be read.
    pub fn is_unreadable(&self, file: &Path) -> bool {
        let Some(group) = self.0.get(&first_rank(file)) else { return false };
        group.heads.get().is_some_and(|heads| {
            heads.len() < group.files.len() && heads.iter().all(|head| head.path != file)
        })
    }

    /// The recordings of the run of `own`, in the order of their ranks.
    pub fn run_of<'a>(&'a self, own: &'a RecordingHead) -> impl Iterator<Item = &'a RecordingHead> {
        let own_rank = first_rank(&own.path);
        self.0.iter().filter_map(move |(&rank, others)| {
            if rank == own_rank {
                return Some(own);
            }
            partner(own, self.0.get(&own_rank)?.heads(), others.heads())
        })
    }

    /// One recording of the run that started last. The latest time may be from a wrong clock, so
    /// each run that could be later is compared with the best so far.
    pub fn newest<'a>(&'a self, left_out: &HashSet<&Path>) -> Option<&'a RecordingHead> {
        let mut heads: Vec<_> = self.heads().filter(|it| !left_out.contains(&*it.path)).collect();
        heads.sort_by(|a, b| b.started.total_cmp(&a.started));
        let (mut best, mut seen): (Option<RunStarts>, HashSet<&Path>) = (None, HashSet::new());
        for head in heads {
            if seen.contains(&*head.path) || best.as_ref().is_some_and(|it| !it.may_precede(head)) {
                continue;
            }
            let run: Vec<&RecordingHead> = self.run_of(head).collect();
            seen.extend(run.iter().map(|member| &*member.path));
            let starts = RunStarts::of(head, &run);
            if best.as_ref().is_none_or(|best| best.precedes(&starts)) {
                best = Some(starts);
            }
        }
        best.map(|run| run.member)
    }
}

/// When one run started, by the clock of each of its nodes.
struct RunStarts<'a> {
    member: &'a RecordingHead,
    by_host: HashMap<&'a str, f64>,
    typical: f64,
}

impl<'a> RunStarts<'a> {
    fn of(member: &'a RecordingHead, run: &[&'a RecordingHead]) -> RunStarts<'a> {
        let starts: Vec<f64> = run.iter().map(|head| head.started).collect();
        RunStarts {
            member,
            by_host: run.iter().map(|head| (head.host.as_str(), head.started)).collect(),
            typical: starts[most_typical(&starts)],
        }
    }

    fn may_precede(&self, head: &RecordingHead) -> bool {
        head.started > self.typical
            || self.by_host.get(head.host.as_str()).is_some_and(|&own| head.started > own)
    }

    /// Times from one clock can be compared, even if that is wrong.
    fn precedes(&self, other: &RunStarts) -> bool {
        let shared = self.by_host.iter().filter(|(host, _)| other.by_host.contains_key(*host));
        match shared.min_by_key(|(host, _)| **host) {
            Some((host, &own)) => own < other.by_host[host],
            None => self.typical < other.typical,
        }
    }
}

/// The place of the median of some times. Of two medians, it is the one that comes first.
pub fn most_typical(times: &[f64]) -> usize {
    let mut places: Vec<usize> = (0..times.len()).collect();
    places.sort_by(|&a, &b| times[a].total_cmp(&times[b]));
    places[(times.len() - 1) / 2].min(places[times.len() / 2])
}
