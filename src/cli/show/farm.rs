//! `gpurun farm`: what has become of the tasks.

use std::borrow::Cow;
use std::time::Duration;

use serde::Serialize;

use super::document::{Document, FORMAT};
use super::text::{clip, columns, titles};
use crate::farm::{FailedTask, FarmFolder, FarmTally, FarmTask};
use crate::fault::visible;
use crate::runs::describe_ending;
use crate::sys::command::quote;
use crate::sys::signals::shell_status;
use crate::units::{counted, elapsed};

/// The table has at most this many of the tasks that failed.
const MAX_ROWS: usize = 20;
/// And this many characters of each command.
const MAX_COMMAND: usize = 100;

/// A farm that has ended.
#[derive(Serialize)]
pub struct FarmDocument<'a> {
    format: u32,
    /// Where the record and the logs are.
    folder: Cow<'a, str>,
    /// How many tasks there are. The next four counts add up to this.
    tasks: usize,
    succeeded: usize,
    failed: usize,
    /// Those that were running when a signal stopped the farm.
    interrupted: usize,
    not_run: usize,
    /// How many of the successes are from earlier farms.
    succeeded_before: usize,
    /// The wall time.
    seconds: f64,
    /// The tasks that failed, in order.
    failures: Vec<TaskFailure<'a>>,
}

#[derive(Serialize)]
struct TaskFailure<'a> {
    task: usize,
    command: &'a str,
    /// Its exit status, as a shell reports it.
    status: u8,
    /// How often this farm has run it.
    attempts: usize,
    log: Cow<'a, str>,
    last_line: Option<&'a str>,
    #[serde(skip)]
    failed: &'a FailedTask,
}

impl<'a> FarmDocument<'a> {
    pub fn new(
        folder: &'a FarmFolder,
        tasks: usize,
        succeeded_before: usize,
        tally: &'a FarmTally,
        time: Duration,
    ) -> FarmDocument<'a> {
        let failure = |failed: &'a FailedTask| TaskFailure {
            task: failed.number,
            command: &failed.command,
            status: shell_status(failed.status),
            attempts: failed.attempts,
            log: failed.log.to_string_lossy(),
            last_line: failed.last_line.as_deref(),
            failed,
        };
        let (succeeded, failed) = (succeeded_before + tally.succeeded, tally.failed.len());
        FarmDocument {
            format: FORMAT,
            folder: folder.path.to_string_lossy(),
            tasks,
            succeeded,
            failed,
            interrupted: tally.interrupted,
            not_run: tasks - succeeded - failed - tally.interrupted,
            succeeded_before,
            seconds: time.as_secs_f64(),
            failures: tally.failed.iter().map(failure).collect(),
        }
    }

    fn table(&self) -> String {
        let row = |TaskFailure { failed, .. }: &TaskFailure| {
            let command = visible(&clip(&failed.command, MAX_COMMAND));
            vec![
                failed.number.to_string(),
                describe_ending(failed.status),
                quote(&failed.log),
                command,
            ]
        };
        let mut rows = vec![titles(["Task", "Failure", "Log", "Command"])];
        rows.extend(self.failures.iter().take(MAX_ROWS).map(row));
        match self.failed.saturating_sub(MAX_ROWS) {
            0 => columns(&rows),
            more => format!("{}and {more} more\n", columns(&rows)),
        }
    }
}

impl Document for FarmDocument<'_> {
    fn text(&self) -> String {
        let mut text = if self.failed > 0 { self.table() + "\n" } else { String::new() };
        text += &format!("{} of {} succeeded", self.succeeded, counted(self.tasks, "task"));
        if self.succeeded_before > 0 {
            text += &format!(" ({} in an earlier run)", self.succeeded_before);
        }
        let others =
            [(self.failed, "failed"), (self.interrupted, "interrupted"), (self.not_run, "not run")];
        for (count, what) in others.into_iter().filter(|(count, _)| *count > 0) {
            text += &format!(", {count} {what}");
        }
        text += &format!(". This took {}.\n", elapsed(self.seconds));
        if self.succeeded < self.tasks {
            text += &format!("To run the rest, add --resume --output {}\n", quote(&*self.folder));
        }
        text
    }
}

/// The tasks that a farm would run.
#[derive(Serialize)]
pub struct FarmDryRun {
    format: u32,
    tasks: Vec<ListedTask>,
}

#[derive(Serialize)]
struct ListedTask {
    task: usize,
    command: String,
}

impl FarmDryRun {
    pub fn new(tasks: impl Iterator<Item = FarmTask>) -> FarmDryRun {
        let listed = |task: FarmTask| ListedTask { task: task.number, command: task.command };
        FarmDryRun { format: FORMAT, tasks: tasks.map(listed).collect() }
    }
}

impl Document for FarmDryRun {
    fn text(&self) -> String {
        let line = |listed: &ListedTask| format!("{}  {}\n", listed.task, visible(&listed.command));
        self.tasks.iter().map(line).collect()
    }
}
