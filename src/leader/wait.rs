//! `--wait-for-gpu`: how long a job has waited for room, and what the user hears of that.

use std::time::{Duration, Instant};

use super::notice::{Notice, Notify};
use crate::fault::Fault;
use crate::options::Settings;
use crate::plan::PlanError;
use crate::site::Job;
use crate::sys::interrupt;
use crate::units::rough_time;

/// A new reason for waiting is told no sooner than this after the last.
const NOTE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Wait {
    start: Instant,
    /// `None` for a job that does not wait.
    limit: Option<Duration>,
    /// Whether the user gave `--wait-for-gpu`, which a preview or a rehearsal does not act on.
    is_asked_for: bool,
    /// Whether the job is on one node, as a job that waits must be.
    is_on_one_node: bool,
    /// The last reason that the user was given, and when.
    last_note: Option<(String, Instant)>,
}

impl Wait {
    pub fn new(job: &Job, settings: &Settings) -> Result<Wait, Fault> {
        let is_real = !job.preview && settings.topology.is_none();
        let limit = if is_real { settings.wait_for_gpu } else { None };
        let is_on_one_node = job.identity.size <= job.identity.local_size;
        if limit.is_some() && !is_on_one_node {
            return Err(Fault::usage(
                "--wait-for-gpu is for jobs on one node, as the others would hold their GPUs meanwhile; drop it",
            ));
        }
        let is_asked_for = settings.wait_for_gpu.is_some();
        Ok(Wait { start: Instant::now(), limit, is_asked_for, is_on_one_node, last_note: None })
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.limit?.checked_sub(self.start.elapsed())
    }

    /// Sleeps until it is time to look at the node again.
    pub fn pause(
        &mut self,
        reason: String,
        time_left: Duration,
        notify: Notify,
    ) -> Result<(), Fault> {
        let is_news = match &self.last_note {
            Some((told, time)) => *told != reason && time.elapsed() > NOTE_INTERVAL,
            None => true,
        };
        if is_news {
            let time = rough_time(time_left);
            notify(Notice::Note(&format!("waiting up to {time} for a GPU: {reason}")));
            self.last_note = Some((reason, Instant::now()));
        }
        // Without persistence mode each look starts the driver, so a long wait looks less often.
        let interval =
            (self.start.elapsed() / 20).clamp(Duration::from_millis(250), Duration::from_secs(5));
        interrupt::sleep(interval.min(time_left)).map_err(Fault::failed)
    }

    /// The planner's refusal, which advises waiting only where that would work.
    pub fn explain(&self, error: PlanError, fits_empty_node: bool) -> Fault {
        let cause = error.cause();
        if let (Some(limit), Some(_)) = (self.limit, &self.last_note) {
            let time = rough_time(limit);
            return Fault::failed(format!(
                "gave up after {time}: {cause}; give --wait-for-gpu more time"
            ));
        }
        if !matches!(error, PlanError::NoRoom { .. }) {
            Fault::failed(error)
        } else if !fits_empty_node {
            Fault::failed(format!("{cause}, and waiting cannot help; ask for less"))
        } else if !self.is_on_one_node {
            Fault::failed(format!("{cause}; lower --gpu-mem"))
        } else if self.is_asked_for {
            Fault::failed(format!("{cause}; a real run would wait, or you can lower --gpu-mem"))
        } else {
            Fault::failed(error)
        }
    }
}
