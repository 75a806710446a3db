//! The ranks' threads, which only a report's JSON lists in full.
//!
//! They would take more memory than all the rest of a large run. So they are read again from the
//! recordings, node by node, into a temporary file, from which they can be had in the ranks' order.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use rustix::fs::{Access, access};
use tempfile::{SpooledTempFile, spooled_tempfile, spooled_tempfile_in};

use super::folder::RecordedRun;
use crate::sample::ThreadRecord;

/// Up to this many bytes, which is a few thousand ranks, no file is made.
const IN_MEMORY: usize = 2 << 20;

/// The threads of all of a run's ranks.
pub struct RunThreads {
    file: SpooledTempFile,
    /// The ranks in order, each with the place of its threads' JSON in the file.
    places: Vec<(usize, Range<usize>)>,
}

impl RunThreads {
    pub fn read(run: &RecordedRun) -> io::Result<RunThreads> {
        // The report's folder if possible, since a compute node's /tmp is often its memory.
        let folder = run.folder().join(".");
        let mut file = match access(&folder, Access::WRITE_OK) {
            Ok(()) => spooled_tempfile_in(IN_MEMORY, folder),
            Err(_) => spooled_tempfile(IN_MEMORY),
        };
        let ranks = run.recordings().map(|recording| recording.ranks.len()).sum();
        let (mut places, mut written) = (Vec::with_capacity(ranks), 0);
        for saved in &run.saved {
            let mut text = Vec::new();
            for (rank, threads) in saved.threads().map_err(io::Error::other)? {
                let start = written + text.len();
                serde_json::to_writer(&mut text, &threads)?;
                places.push((rank, start..written + text.len()));
            }
            file.write_all(&text)?;
            written += text.len();
        }
        places.sort_unstable_by_key(|(rank, _)| *rank);
        Ok(RunThreads { file, places })
    }

    /// The busiest threads of one rank, in order.
    pub fn of_rank(&mut self, rank: usize) -> io::Result<Vec<ThreadRecord>> {
        let Ok(found) = self.places.binary_search_by_key(&rank, |(rank, _)| *rank) else {
            return Ok(Vec::new());
        };
        let (_, place) = &self.places[found];
        let mut text = vec![0; place.len()];
        self.file.seek(SeekFrom::Start(place.start as u64))?;
        self.file.read_exact(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }
}
