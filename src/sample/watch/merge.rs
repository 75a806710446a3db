//! Making one run of the nodes' recordings.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::gather::Gathered;
use super::wire::NodeRecording;
use crate::sample::names::{NODES, file_name};
use crate::sample::recording::{Owner, Recording};
use crate::sys::replace_file;
use crate::sys::socket::random_name;

/// Saves the recordings in a report's folder, and returns their files. It leaves all or none.
pub fn save(folder: &Path, recordings: &[Recording]) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for recording in recordings {
        let path = folder.join(NODES).join(file_name(recording));
        if let Err(error) = replace_file(&path, &serde_json::to_vec(recording)?) {
            files.iter().for_each(|file| _ = std::fs::remove_file(file));
            return Err(error);
        }
        files.push(path);
    }
    Ok(files)
}

/// Ranks keep their launcher's numbers if all have one and no two the same. Or else they are
/// numbered through the nodes.
pub fn merge(Gathered { nodes, started, failures }: Gathered) -> Vec<Recording> {
    let numbers = || nodes.iter().flat_map(|node| &node.numbers);
    let distinct: HashSet<usize> = numbers().flatten().map(|number| number.rank).collect();
    let keeps_numbers = distinct.len() == numbers().count();
    let sizes = numbers().flatten().map(|number| number.size.max(number.rank.saturating_add(1)));
    let size = if keeps_numbers { sizes.max().unwrap_or(0) } else { numbers().count() };

    let mut count = 0..;
    let mut renumbered = |NodeRecording { mut recording, numbers }| {
        let mut new = HashMap::new();
        for ((rank, number), in_order) in recording.ranks.iter_mut().zip(numbers).zip(&mut count) {
            let number = number.filter(|_| keeps_numbers).map_or(in_order, |number| number.rank);
            new.insert(std::mem::replace(&mut rank.rank, number), number);
        }
        for user in recording.gpus.iter_mut().flat_map(|gpu| &mut gpu.users) {
            if let Owner::Rank { rank } = &mut user.owner {
                *rank = new.get(rank).copied().unwrap_or(*rank);
            }
        }
        recording.ranks.sort_by_key(|rank| rank.rank);
        recording
    };
    let mut recordings: Vec<Recording> = nodes.into_iter().map(&mut renumbered).collect();
    recordings.retain(|recording| {
        !recording.ranks.is_empty() || recording.gpus.iter().any(|gpu| gpu.is_spare)
    });
    recordings
        .sort_by_key(|recording| recording.ranks.first().map_or(usize::MAX, |rank| rank.rank));

    let Some(first) = recordings.first_mut() else { return recordings };
    first.job.ranks = size;
    first.watch.get_or_insert_default().failures = failures;
    let (job, launch) = (first.job.clone(), Some(format!("watch-{}", random_name())));
    for recording in &mut recordings {
        (recording.job, recording.launch, recording.started) =
            (job.clone(), launch.clone(), started);
    }
    recordings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::recording::RankRecord;
    use crate::sample::watch::search::RankNumber;

    /// The ranks of each recording and the job's size, given the launcher's numbers on each node.
    fn merged(nodes: &[&[Option<usize>]]) -> (Vec<Vec<usize>>, usize) {
        let node = |numbers: &&[Option<usize>]| NodeRecording {
            recording: Recording {
                ranks: (0..numbers.len())
                    .map(|rank| RankRecord { rank, ..RankRecord::default() })
                    .collect(),
                ..Recording::default()
            },
            numbers: numbers
                .iter()
                .map(|rank| rank.map(|rank| RankNumber { rank, size: 8, launch: String::new() }))
                .collect(),
        };
        let recordings = merge(Gathered {
            nodes: nodes.iter().map(node).collect(),
            started: 0.0,
            failures: Vec::new(),
        });
        let ranks = recordings
            .iter()
            .map(|recording| recording.ranks.iter().map(|rank| rank.rank).collect());
        (ranks.collect(), recordings[1].job.ranks)
    }

    #[test]
    fn ranks_keep_their_numbers_unless_those_would_clash() {
        assert_eq!(merged(&[&[Some(3), Some(1)], &[Some(0)]]), (vec![vec![0], vec![1, 3]], 8));
        assert_eq!(merged(&[&[Some(0), Some(1)], &[Some(0)]]), (vec![vec![0, 1], vec![2]], 3));
        assert_eq!(merged(&[&[None], &[], &[Some(5)]]), (vec![vec![0], vec![1]], 2));
    }
}
