//! What a farm shows on standard error while it runs.

use std::time::{Duration, Instant};

use crate::cli::progress::ProgressBar;
use crate::cli::show::clip;
use crate::farm::{FailedTask, FarmEvent, FarmTally, count_waiting};
use crate::fault::visible;
use crate::options::Common;
use crate::runs::describe_ending;
use crate::sys::Env;
use crate::sys::command::quote;
use crate::units::{counted, rough_time};

const BAR_INTERVAL: Duration = Duration::from_millis(250);
/// Without a terminal, the progress is a line this often, if it has changed.
const LINE_INTERVAL: Duration = Duration::from_secs(60);
/// The most characters of a task's output or command in a message.
const QUOTED: usize = 200;

pub struct FarmWatch<'a> {
    env: &'a Env,
    common: &'a Common,
    bar: ProgressBar,
    all: usize,
    /// The tasks that earlier farms have finished.
    done_before: usize,
    start: Instant,
    /// When the progress was last shown, and how many tasks had ended then.
    shown: Option<(Instant, usize)>,
}

impl<'a> FarmWatch<'a> {
    pub fn new(env: &'a Env, common: &'a Common, all: usize, done_before: usize) -> Self {
        let bar = ProgressBar::new(common);
        FarmWatch { env, common, bar, all, done_before, start: Instant::now(), shown: None }
    }

    pub fn show(&mut self, tally: &FarmTally, event: FarmEvent) {
        let message = match event {
            _ if self.common.quiet => return,
            FarmEvent::Progress => return self.show_progress(tally),
            FarmEvent::Succeeded(_) if !self.common.verbose => return,
            FarmEvent::Succeeded(task) => {
                format!("task {} succeeded: {}", task.number, excerpt(&task.command))
            }
            FarmEvent::Failed { task, is_retried } => failure(task, is_retried),
            FarmEvent::Closed(slot) => format!(
                "warning: several tasks in a row could not start on {}, so no more go there",
                Vec::from_iter(slot.hosts.iter().map(|host| host.name.as_str())).join(",")
            ),
            FarmEvent::Stopping if self.bar.is_shown => {
                format!("ending {}; Ctrl-C again kills them", counted(tally.started, "task"))
            }
            FarmEvent::Stopping => format!("ending {}", counted(tally.started, "task")),
        };
        self.bar.say(&message);
        if self.bar.is_shown {
            self.shown = None;
        }
    }

    fn show_progress(&mut self, tally: &FarmTally) {
        let ended = tally.succeeded + tally.failed.len();
        let is_due = match self.shown {
            None => self.bar.is_shown || self.start.elapsed() > LINE_INTERVAL,
            Some((time, _)) if self.bar.is_shown => time.elapsed() > BAR_INTERVAL,
            Some((time, before)) => time.elapsed() > LINE_INTERVAL && before != ended,
        };
        if !is_due {
            return;
        }
        self.shown = Some((Instant::now(), ended));
        let (done, text) = (self.done_before + ended, self.describe(tally, ended));
        if self.bar.is_shown {
            self.bar.draw(done, self.all, &text);
        } else {
            self.bar.say(&format!("{done}/{} {text}", self.all));
        }
    }

    /// `tasks, 8 running, 1 failed, 12 min left`.
    fn describe(&self, tally: &FarmTally, ended: usize) -> String {
        let waiting = count_waiting(self.env).min(tally.started);
        let mut text = format!("tasks, {} running", tally.started - waiting);
        if waiting > 0 {
            text += &format!(", {waiting} waiting");
        }
        if !tally.failed.is_empty() {
            text += &format!(", {} failed", tally.failed.len());
        }
        // Until as many have ended as are running, the rate says little.
        if ended >= tally.started.max(1) && tally.signal.is_none() {
            let left = (self.all - self.done_before - ended) as f64 / ended as f64;
            let time = self.start.elapsed().mul_f64(left).max(Duration::from_secs(1));
            text += &format!(", {} left", rough_time(time));
        }
        text
    }
}

fn excerpt(text: &str) -> String {
    visible(&clip(text, QUOTED))
}

fn failure(task: &FailedTask, is_retried: bool) -> String {
    let outcome = if is_retried { "failed, and will run again" } else { "failed" };
    let said =
        task.last_line.as_deref().map_or(String::new(), |line| format!(": {}", excerpt(line)));
    let place = if is_retried { String::new() } else { format!(", see {}", quote(&task.log)) };
    format!("task {} {outcome} ({}{place}){said}", task.number, describe_ending(task.status))
}
