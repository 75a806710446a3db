//! Recordings with chosen figures, for the tests of the rules.

use super::figures::RunFigures;
use crate::finding::Finding;
use crate::node::GpuIndex;
use crate::sample::{GpuRecord, GpuUser, JobRecord, Owner, RankRecord, Recording, Series};
use crate::units::Mib;

/// A figure that has one value for all of a minute.
pub fn steady(value: f64) -> Series {
    Series::of(1.0, [Some(value); 60])
}

/// A minute of ranks that each have 8 CPUs and a GPU with 400 MiB of theirs on it, and do nothing.
pub fn idle_run(ranks: usize) -> Recording {
    let gpu = |rank| {
        let user = GpuUser {
            owner: Owner::Rank { rank },
            pid: 7,
            graphics: false,
            seconds: 60.0,
            peak_mib: Some(Mib(400)),
        };
        GpuRecord {
            index: GpuIndex(rank),
            total_mib: Some(Mib(81920)),
            busy: steady(10.0),
            listed_s: 60.0,
            users: vec![user],
            ..GpuRecord::default()
        }
    };
    let rank = |rank| RankRecord {
        rank,
        gpus: [GpuIndex(rank)].into_iter().collect(),
        cpus: (8 * rank..8 * rank + 8).collect(),
        seconds: 60.0,
        ..RankRecord::default()
    };
    Recording {
        job: JobRecord { ranks, ..JobRecord::default() },
        seconds: 60.0,
        finished: true,
        gpus: (0..ranks).map(gpu).collect(),
        ranks: (0..ranks).map(rank).collect(),
        ..Recording::default()
    }
}

/// Checks the ids of a run's findings and some of their words, and returns all their text.
#[track_caller]
pub fn assert_finds(mut recording: Recording, ids: &[&str], words: &[&str]) -> String {
    recording.summarise();
    let findings = super::judge::findings(&RunFigures::of(vec![&recording]));
    let text = Vec::from_iter(findings.iter().map(Finding::to_string)).join("\n");
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.id)), ids, "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in {text}");
    text
}
