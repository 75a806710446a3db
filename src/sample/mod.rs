//! The sampler: a sidecar that records what a node's GPUs and ranks do during a run.
//!
//! It judges nothing; `report` does. Each of its activities has a [`Pace`], so its share of a
//! core is the same for 4 ranks as for 400, and every figure is a [`Series`] of fixed size.

mod exits;
mod family;
mod file;
mod gpus;
mod pace;
mod polling;
mod ranks;
mod recording;
mod series;
mod summary;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

pub use recording::{
    FORMAT, GpuRecord, GpuUser, JobRecord, Owner, ProgramExit, RankRecord, Recording,
    SamplerRecord, ThreadRecord,
};
pub use series::Series;

use crate::sys::command::quote;
use crate::sys::process::ProcessId;
use crate::sys::sidecar::SidecarServer;
use crate::sys::{self, reason};
use file::RecordingFile;
use pace::{Pace, TICK, cpu_time};

/// Its role's name.
pub const SAMPLER: &str = "sampler";
/// The folder within a report's that holds the recordings.
pub const NODES: &str = "nodes";

const FOLDER: &str = "gpurun-report";

/// What a sampler is to record.
#[derive(Serialize, Deserialize)]
pub struct SamplerTask {
    /// The report's folder.
    pub folder: OsString,
    /// Its ranks and GPUs, with nothing measured yet.
    pub recording: Recording,
    /// Every rank of the node, since those of another view may share a GPU with ours.
    pub processes: Vec<(usize, ProcessId)>,
}

/// Where a report goes unless the user names a folder.
pub fn default_folder(job_id: Option<&str>) -> PathBuf {
    let job = job_id.map_or(String::new(), |id| format!("-{id}"));
    format!("{FOLDER}{job}").into()
}

/// The folders here that runs with no folder named have written, or else the one that this would.
pub fn default_folders(job_id: Option<&str>) -> Vec<PathBuf> {
    let names = sys::list_dir(".").into_iter().map(|path| sys::file_name(&path));
    let mut found: Vec<PathBuf> =
        names.filter(|name| name.starts_with(FOLDER)).map(PathBuf::from).collect();
    found.retain(|folder| !sys::list_dir(folder.join(NODES)).is_empty());
    if found.is_empty() { vec![default_folder(job_id)] } else { found }
}

/// How often a recording of some length is saved. A job that is killed outright loses this much.
pub fn save_interval(seconds: f64) -> Duration {
    Duration::from_secs_f64((seconds / 10.0).clamp(2.0, 30.0))
}

/// The start and the first rank that a recording's file name holds, so that a run's files can be
/// picked out of many without reading them.
pub fn parse_name(path: &Path) -> Option<(u64, usize)> {
    let name = sys::file_name(path);
    let (started, rest) = name.split_once("-rank")?;
    Some((started.parse().ok()?, rest.split('-').next()?.parse().ok()?))
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot write in {} ({}); name another folder with --report=DIR",
    quote(folder),
    reason(error)
)]
struct UnwritableFolder {
    folder: OsString,
    error: io::Error,
}

struct Sampler {
    recording: Recording,
    file: RecordingFile,
    start: Instant,
    gpus: gpus::GpuWatch,
}

impl Sampler {
    fn save(&mut self, finished: bool) -> io::Result<()> {
        let recording = &mut self.recording;
        (recording.seconds, recording.finished) = (self.start.elapsed().as_secs_f64(), finished);
        (recording.gpus, recording.driver_fault) = self.gpus.so_far();
        recording.sampler_cpu_s = cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).as_secs_f64();
        let resident = sys::process::Process::current().map_or(0, |me| me.resident_bytes);
        recording.sampler_mib = recording.sampler_mib.max(resident as f64 / 1_048_576.0);
        self.file.save(recording)
    }
}

/// The sampler's work.
pub fn record() -> io::Result<()> {
    let (mut sidecar, SamplerTask { folder, mut recording, processes }) = SidecarServer::start()?;
    let (start, now) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    recording.started = now.as_secs_f64();
    let (process, beat_s) = (ProcessId::current(), file::beat_interval(&recording));
    recording.sampler =
        Some(SamplerRecord { process, machine: SamplerRecord::this_machine(), beat_s });
    let first = recording.ranks.iter().map(|rank| rank.rank).min().unwrap_or(0);
    let host = recording.host.replace('/', "_");
    let name = format!("{}-rank{first}-{host}-{}.json", now.as_secs(), std::process::id());
    let nodes = Path::new(&folder).join(NODES);
    let family = family::RankFamily::of(&processes);
    let gpus = gpus::GpuWatch::start(&recording, family.clone(), start);
    let mut ranks = ranks::RankWatch::new(&recording.ranks, family.clone());
    let mut exits = exits::ExitWatch::default();
    exits.add(&processes, &recording.ranks);
    let mut sampler =
        Sampler { recording, file: RecordingFile::new(nodes.join(name)), start, gpus };

    let begun = std::fs::create_dir_all(&nodes).and_then(|()| sampler.save(false));
    let begun = begun.map_err(|error| UnwritableFolder { folder, error });
    sidecar.answer(begun.as_ref().map(|()| sampler.file.path.as_path()))?;

    let (mut looking, mut saving) = (Pace::new(0.004, start), Pace::new(0.001, start));
    let mut was_released = false;
    while begun.is_ok() && sidecar.is_needed() {
        let is_released = sidecar.is_released();
        if looking.time_left().is_zero() {
            looking.turn(TICK, |span| ranks.look(span, &mut sampler.recording.ranks, is_released));
        }
        if let Some(status) = sidecar.program_status() {
            ranks.note_exit(status.into(), &mut sampler.recording.ranks);
        }
        // Either of these may be the last thing before the whole job is killed.
        let is_warned =
            sidecar.signals.next(Duration::ZERO).is_some() || is_released != was_released;
        was_released = is_released;
        if is_warned || saving.time_left().is_zero() {
            exits.collect(&mut sampler.recording.ranks);
            // A full disk may have room again by the next time.
            let _ =
                saving.turn(save_interval(start.elapsed().as_secs_f64()), |_| sampler.save(false));
        }
        sampler.file.beat(Duration::from_secs_f64(beat_s));
        sidecar.rest(TICK);
        sidecar.admit(|late: SamplerTask| {
            family.add(&late.processes);
            exits.add(&late.processes, &late.recording.ranks);
            sampler.gpus.add(&late.recording.ranks);
            ranks.add(late.recording.ranks, &mut sampler.recording.ranks);
            true
        });
    }
    if let Some(status) = sidecar.program_status() {
        ranks.note_exit(status.into(), &mut sampler.recording.ranks);
    }
    exits.collect_last(&mut sampler.recording.ranks);
    let saved = begun.is_ok() && sampler.save(true).is_ok();
    // SAFETY: it takes no pointer. Unlike `exit`, it does not wait for a driver that hangs.
    unsafe { libc::_exit((!saved).into()) }
}
