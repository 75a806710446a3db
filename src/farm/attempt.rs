//! One attempt at a task, in its keeper: run it, end all of its processes, and record its end.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::{SIGQUIT, SIGTERM, c_int};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::record::{self, RecordLine, TaskState};
use crate::discover::SharedCores;
use crate::options::variables::TASK_NUMBER;
use crate::runs::{RunProcess, log};
use crate::site::launcher::srun;
use crate::sys::command::poll;
use crate::sys::signals::{Received, Signals, shell_status};

/// Has a keeper end its task. It also gets this when the farm dies.
pub const END: c_int = SIGTERM;
/// Has it give the task no more time.
pub const HURRY: c_int = SIGQUIT;

/// How long a task gets to save its state. It is also Slurm's default.
const GRACE: Duration = Duration::from_secs(30);
/// How long a task may go on after its farm has died. One that is ended between its last write and
/// its exit runs twice, and with many short tasks some would be.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// How long srun gets to kill a step.
const STEP_KILL_TIME: Duration = Duration::from_secs(10);
/// How long a task's other processes get after its end, as a `tee` needs for the last lines.
const LINGERING_TIME: Duration = Duration::from_secs(2);
/// The end of a longer task is written through to the disk, to last if the machine crashes.
const WORTH_SYNCING: Duration = Duration::from_secs(1);

/// What a keeper is to run.
#[derive(Serialize, Deserialize)]
pub struct TaskOrder {
    /// The record's line for the task's start.
    pub started: RecordLine,
    /// The executable that starts it.
    pub gpurun: OsString,
    /// The task's options to gpurun.
    pub options: Vec<String>,
    pub program: Vec<OsString>,
    /// The path of its log, which exists.
    pub log: OsString,
    /// Whether it is a Slurm step.
    pub is_step: bool,
}

/// How an attempt has ended.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TaskEnding {
    pub state: TaskState,
    /// Whether Slurm has refused its step because the job is over.
    pub is_too_late: bool,
    /// The status as `wait` gives it.
    raw_status: i32,
}

impl TaskEnding {
    pub fn new(state: TaskState, status: ExitStatus) -> TaskEnding {
        TaskEnding { state, is_too_late: false, raw_status: status.into_raw() }
    }

    pub fn status(self) -> ExitStatus {
        ExitStatus::from_raw(self.raw_status)
    }
}

/// Runs a task, and adds its end to the `record`. `farm` is the farm's pid.
pub fn run(
    order: TaskOrder,
    cores: Option<&SharedCores>,
    record: &File,
    farm: u32,
    signals: &Signals,
) -> io::Result<TaskEnding> {
    let log = File::options().append(true).open(&order.log)?;
    // Where there are no locks, the user has been warned.
    let _ = flock(&log, FlockOperation::NonBlockingLockExclusive);
    // If the farm has died by now, the next may have missed that lock.
    if std::iter::from_fn(|| signals.pending()).any(|signal| asks_to_end(&signal)) {
        return Ok(TaskEnding::new(TaskState::Interrupted, ExitStatus::from_raw(END)));
    }
    let options: Vec<OsString> = order.options.iter().map(OsString::from).collect();
    let mut variables = vec![(TASK_NUMBER.into(), Some(order.started.task.to_string().into()))];
    variables.extend(cores.map(SharedCores::variable));
    let start = Instant::now();
    let gpurun = order.gpurun.as_ref();
    let run =
        RunProcess::start(gpurun, &options, &order.program, &variables, log.try_clone()?, signals)?;
    let mut task =
        RunningTask { run, log, is_step: order.is_step, farm, signals, is_hurried: false };
    let (mut state, status) = task.attend();
    let is_too_late = state == TaskState::Failed
        && order.is_step
        && srun::says_job_is_over(&log::tail(order.log.as_ref()));
    if is_too_late {
        state = TaskState::Interrupted;
    }

    let time = start.elapsed();
    let line = RecordLine {
        state,
        time: record::now(),
        status: Some(shell_status(status)),
        seconds: Some(time.as_millis() as f64 / 1e3),
        ..order.started
    };
    record::append(record, &line)?;
    if time > WORTH_SYNCING {
        // Others can read the line already, so it counts even if this fails.
        let _ = record.sync_data();
    }
    Ok(TaskEnding { is_too_late, ..TaskEnding::new(state, status) })
}

struct RunningTask<'a> {
    run: RunProcess,
    log: File,
    is_step: bool,
    /// The farm's pid.
    farm: u32,
    signals: &'a Signals,
    is_hurried: bool,
}

fn asks_to_end(signal: &Received) -> bool {
    signal.is_fatal() || [END, HURRY].contains(&signal.number)
}

impl RunningTask<'_> {
    /// Returns when nothing is left of the task.
    fn attend(&mut self) -> (TaskState, ExitStatus) {
        let mut request = self.wait(Duration::MAX);
        if request.is_some_and(|signal| signal.sender == self.farm) && parent_id() != self.farm {
            request = self.wait(LAST_CHANCE).or(request);
        }
        let Some(status) = self.run.status() else {
            self.is_hurried = request.is_some_and(|signal| signal.number == HURRY);
            return self.interrupt();
        };
        // A batch system signals the task too, which may then end before we look.
        let request = request.or_else(|| self.signals.pending().filter(asks_to_end));
        let state = match request {
            None if !status.success() => TaskState::Failed,
            Some(signal) if !status.success() || (signal.sender != self.farm && !self.is_step) => {
                TaskState::Interrupted
            }
            _ => TaskState::Succeeded,
        };
        self.clear_up(state);
        (state, status)
    }

    /// Waits for the task's first process to end, or for a signal that asks to end it.
    fn wait(&mut self, limit: Duration) -> Option<Received> {
        let start = Instant::now();
        while self.run.status().is_none() {
            let time = limit.checked_sub(start.elapsed())?.min(GRACE);
            if let Some(signal) = self.signals.next(time).filter(asks_to_end) {
                return Some(signal);
            }
        }
        None
    }

    /// A program that saves its state and exits with 0 has not finished. But a step may finish
    /// while our signal is on its way, and ends with 0 only in that case.
    fn interrupt(&mut self) -> (TaskState, ExitStatus) {
        if self.is_step {
            self.run.terminate_first_process();
            poll(GRACE, || {
                let is_hurried = is_hurried(&mut self.is_hurried, self.signals);
                (is_hurried || self.run.status().is_some()).then_some(())
            });
            self.run.end(STEP_KILL_TIME, || false);
        } else {
            self.run.end(GRACE, || is_hurried(&mut self.is_hurried, self.signals));
        }
        let status = self.run.status().unwrap_or(ExitStatus::from_raw(libc::SIGKILL));
        let has_finished = self.is_step && status.success();
        (if has_finished { TaskState::Succeeded } else { TaskState::Interrupted }, status)
    }

    /// What a task has left running would use the GPU of the next.
    fn clear_up(&mut self, state: TaskState) {
        if poll(LINGERING_TIME, || self.run.is_over().then_some(())).is_some() {
            return;
        }
        if state == TaskState::Succeeded {
            let warning = "gpurun: warning: the task has left processes running, so they are ended; make it wait for them\n";
            let _ = self.log.write_all(warning.as_bytes());
        }
        self.run.end(GRACE, || is_hurried(&mut self.is_hurried, self.signals));
    }
}

fn is_hurried(so_far: &mut bool, signals: &Signals) -> bool {
    *so_far |= signals.pending().is_some_and(|signal| signal.number == HURRY);
    *so_far
}
