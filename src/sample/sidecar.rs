//! The sampler of a run with `--report`, which lasts as long as the node's ranks.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::family::RankFamily;
use super::file::{RecordingFile, beat_interval};
use super::names::{NODES, file_name};
use super::pace::{Pace, TICK};
use super::recording::{Recording, SamplerRecord};
use super::sampler::Sampler;
use crate::sys::command::quote;
use crate::sys::process::ProcessId;
use crate::sys::reason;
use crate::sys::sidecar::SidecarServer;

/// Its role's name.
pub const SAMPLER: &str = "sampler";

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

/// How often a recording of some length is saved. A job that is killed outright loses this much.
pub fn save_interval(seconds: f64) -> Duration {
    Duration::from_secs_f64((seconds / 10.0).clamp(2.0, 30.0))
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

/// The sampler's work.
pub fn record() -> io::Result<()> {
    let (mut sidecar, SamplerTask { folder, mut recording, processes }) = SidecarServer::start()?;
    let (process, beat_s) = (ProcessId::current(), beat_interval(&recording));
    recording.sampler =
        Some(SamplerRecord { process, machine: SamplerRecord::this_machine(), beat_s });
    let mut sampler = Sampler::start(recording, RankFamily::of(&processes));
    let nodes = Path::new(&folder).join(NODES);
    let mut file = RecordingFile::new(nodes.join(file_name(&sampler.recording)));

    let begun = std::fs::create_dir_all(&nodes).and_then(|()| file.save(sampler.so_far(false)));
    let begun = begun.map_err(|error| UnwritableFolder { folder, error });
    sidecar.answer(begun.as_ref().map(|()| file.path.as_path()))?;

    let (mut saving, mut was_released) = (Pace::new(0.001, sampler.start), false);
    while begun.is_ok() {
        let (is_needed, is_released) = (sidecar.is_needed(), sidecar.is_released());
        if let Some(status) = sidecar.program_status() {
            sampler.note_supervisors_exit(status.into());
        }
        if !is_needed {
            break;
        }
        sampler.look(is_released);
        // Either of these may be the last thing before the whole job is killed.
        let is_warned =
            sidecar.signals.next(Duration::ZERO).is_some() || is_released != was_released;
        was_released = is_released;
        if is_warned || saving.time_left().is_zero() {
            let interval = save_interval(sampler.start.elapsed().as_secs_f64());
            // A full disk may have room again by the next time.
            let _ = saving.turn(interval, |_| file.save(sampler.so_far(false)));
        }
        file.beat(Duration::from_secs_f64(beat_s));
        sidecar.rest(TICK);
        sidecar.admit(|late: SamplerTask| {
            sampler.add(&late.processes, late.recording.ranks);
            true
        });
    }
    let saved = begun.is_ok() && file.save(sampler.so_far(true)).is_ok();
    // SAFETY: it takes no pointer. Unlike `exit`, it does not wait for a driver that hangs.
    unsafe { libc::_exit((!saved).into()) }
}
