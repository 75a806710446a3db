//! Telling a run that goes on from one that was killed. Both have unfinished recordings.
//!
//! A sampler on this node is looked up in `/proc`. One elsewhere is known by touching its file,
//! which needs no two clocks to agree.

use std::time::{Duration, SystemTime};

use super::saved::{SavedRecording, modified};
use crate::sample::SamplerRecord;
use crate::sys::command::poll;
use crate::sys::host_name;

/// How late a touch may come, on a node that is busy.
const LATENESS: Duration = Duration::from_secs(2);
/// No more files than this are watched for a touch.
const MAX_WATCHED: usize = 8;

/// A recording whose sampler may be at work on another node.
struct RemoteRecording<'a> {
    saved: &'a mut SavedRecording,
    beat: Duration,
}

/// Sets `is_running` in the recordings that are still being made. It may take a few seconds.
pub fn mark_running(recordings: &mut [SavedRecording]) {
    let (host, mut remote) = (host_name(), Vec::new());
    for saved in recordings.iter_mut().filter(|saved| !saved.recording.has_ended()) {
        let Some(sampler) = &saved.recording.sampler else { continue };
        if saved.recording.host == host && sampler.machine == SamplerRecord::this_machine() {
            saved.recording.is_running = sampler.process.is_alive();
        } else {
            let beat = Duration::from_secs_f64(sampler.beat_s.clamp(0.0, 30.0));
            remote.push(RemoteRecording { saved, beat });
        }
    }
    remote.sort_by_key(|recording| recording.beat);
    let Some(now) = next_touch(&remote[..remote.len().min(MAX_WATCHED)]) else { return };
    // A node that has died has fallen behind the others.
    for RemoteRecording { saved, beat } in remote {
        let silence =
            modified(&saved.path).map(|time| now.duration_since(time).unwrap_or_default());
        saved.recording.is_running = silence.is_some_and(|time| time < (beat + LATENESS) * 3);
    }
}

/// Waits until one of some files is touched, and returns that time by the file system's clock.
fn next_touch(watched: &[RemoteRecording]) -> Option<SystemTime> {
    let times = || watched.iter().map(|recording| modified(&recording.saved.path));
    let before: Vec<_> = times().collect();
    poll(watched.first()?.beat + LATENESS, || {
        times().zip(&before).find_map(|(now, then)| now.filter(|_| now != *then))
    })
}
