//! A farm's folder, with its record and its tasks' logs.
//!
//! Two kinds of lock keep a task from running twice at once. A farm locks the record, against
//! other farms. A keeper locks its task's log, and that lock lasts as long as any process of the task
//! has its output open, even if the farm has been killed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

use super::history::{History, HistoryError};
use super::record::{self, FORMAT, RecordHeading};
use crate::fault::Fault;
use crate::runs::{default_folders, new_folder, unusable_folder};
use crate::sys::command::{poll, quote};
use crate::sys::reason;

const STEM: &str = "gpurun-farm";
const RECORD: &str = "record.jsonl";
const LOGS: &str = "logs";

/// How long the tasks of a stopped or killed farm get to end. Their keepers kill them well before.
pub const ENDING_TIME: Duration = Duration::from_secs(90);

/// A folder that this farm has to itself.
pub struct FarmFolder {
    pub path: PathBuf,
    /// The record, open for appending.
    pub(super) record: File,
    _lock: File,
}

impl FarmFolder {
    /// The folder that `--resume` goes on in: the named one, or else the one that the same source
    /// of tasks has used last. `None` if there is no record yet.
    pub fn to_resume(named: Option<&Path>, source: &str) -> Option<PathBuf> {
        if let Some(path) = named {
            return path.join(RECORD).exists().then(|| path.to_owned());
        }
        let last_use = |path: PathBuf| {
            let record = File::open(path.join(RECORD)).ok()?;
            let line = BufReader::new(&record).lines().next()?.ok()?;
            if serde_json::from_str::<RecordHeading>(&line).ok()?.source != source {
                return None;
            }
            Some((record.metadata().ok()?.modified().ok()?, path))
        };
        default_folders(STEM).filter_map(last_use).max().map(|(_, path)| path)
    }

    /// Makes a folder for a farm that starts from the beginning.
    pub fn create(named: Option<&Path>) -> Result<PathBuf, Fault> {
        match named {
            Some(path) if path.join(RECORD).exists() => Err(Fault::usage(format!(
                "{} holds an earlier farm; add --resume to go on with it, or name another folder with --output",
                quote(path)
            ))),
            _ => new_folder(named, STEM),
        }
    }

    /// What the record in a folder says at this moment.
    pub fn history(folder: &Path) -> Result<History, Fault> {
        let path = folder.join(RECORD);
        let read =
            || -> Result<_, HistoryError> { History::read(BufReader::new(File::open(&path)?)) };
        read().map_err(|error| Fault::usage(format!("{}: {error}", quote(&path))))
    }

    /// Takes a folder over, once nothing of an earlier farm runs any more.
    pub fn open(
        path: PathBuf,
        source: &str,
        tell: &mut dyn FnMut(&str),
    ) -> Result<(FarmFolder, History), Fault> {
        let unusable = |error: io::Error| unusable_folder(&path, reason(&error));
        let open = || File::options().create(true).read(true).append(true).open(path.join(RECORD));
        // The keepers get the record too, and must not share the lock.
        let (lock, record) = (open().map_err(unusable)?, open().map_err(unusable)?);
        match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Ok(()) => {}
            Err(Errno::WOULDBLOCK) => {
                return Err(Fault::failed(format!(
                    "another farm is running in {}; wait for its end, or name another folder with --output",
                    quote(&path)
                )));
            }
            Err(error) => tell(&format!(
                "warning: files in {} cannot be locked ({}), so take care that no other farm runs there",
                quote(&path),
                reason(&error.into())
            )),
        }
        let folder = FarmFolder { path: path.clone(), record, _lock: lock };
        let mut history = FarmFolder::history(&path)?;
        if history.unended().next().is_some() {
            folder.wait_for_unended(&history, tell)?;
            history = FarmFolder::history(&path)?;
        }
        folder.prepare(&history, source).map_err(unusable)?;
        Ok((folder, history))
    }

    fn wait_for_unended(&self, history: &History, tell: &mut dyn FnMut(&str)) -> Result<(), Fault> {
        let is_running = |task: &usize| {
            let log = File::open(self.log_of(*task));
            log.is_ok_and(|log| {
                flock(log, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
            })
        };
        let start = Instant::now();
        for (earlier, task) in history.unended().filter(is_running).enumerate() {
            if earlier == 0 {
                tell("waiting for the tasks of the earlier farm to end");
            }
            let time_left = ENDING_TIME.saturating_sub(start.elapsed());
            if poll(time_left, || (!is_running(&task)).then_some(())).is_none() {
                return Err(Fault::failed(format!(
                    "task {task} of the earlier farm still runs; wait for it, or end the processes that have {} open",
                    quote(self.log_of(task))
                )));
            }
        }
        Ok(())
    }

    /// Makes the record ready for more lines, and a place for the logs.
    fn prepare(&self, history: &History, source: &str) -> io::Result<()> {
        self.record.set_len(history.whole_bytes)?;
        if let Some(last) = history.whole_bytes.checked_sub(1) {
            let mut end = [0];
            self.record.read_exact_at(&mut end, last)?;
            if end != *b"\n" {
                (&self.record).write_all(b"\n")?;
            }
        } else {
            record::append(&self.record, &RecordHeading { format: FORMAT, source: source.into() })?;
        }
        fs::create_dir_all(self.logs())
    }

    /// The folder of the logs.
    pub fn logs(&self) -> PathBuf {
        self.path.join(LOGS)
    }

    /// The log of a task's latest attempt.
    pub fn log_of(&self, task: usize) -> PathBuf {
        self.logs().join(format!("{task}.log"))
    }

    /// Begins a task's log. Those of earlier attempts become `7.log.1`, `7.log.2` and so on.
    pub(super) fn begin_log(&self, task: usize) -> io::Result<PathBuf> {
        let path = self.log_of(task);
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let earlier = |attempt: usize| path.with_extension(format!("log.{attempt}"));
                let kept = (1..).take_while(|&attempt| earlier(attempt).exists()).count();
                fs::rename(&path, earlier(kept + 1))?;
                File::create_new(&path)?
            }
            created => created?,
        };
        Ok(path)
    }
}
