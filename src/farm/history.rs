//! What a record says of earlier farms, and which tasks that leaves to be run.
//!
//! A task is known by its command and not by its place, so the list may have been edited. It keeps
//! the number that it had. Equal commands are separate tasks, and are matched in order.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead};

use super::record::{FORMAT, RecordHeading, RecordLine, TaskState};
use super::tasks::{FarmTask, TaskList};
use crate::sys::reason;

/// Why a record cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("{}; check the file, or name another folder with --output", reason(.0))]
    Unreadable(#[from] io::Error),
    #[error("it has format {0}, and this gpurun knows only {FORMAT}; use a newer gpurun")]
    Format(u32),
    #[error("line 1 is not the heading of a farm's record; name another folder with --output")]
    NoHeading,
    #[error("line {0} is damaged; delete that line, and its task may run again")]
    Damaged(usize),
}

/// The tasks of a record.
#[derive(Default)]
pub struct History {
    /// The numbers of the tasks with each command, in order.
    numbers: HashMap<String, Vec<usize>>,
    /// The last state of each task.
    states: BTreeMap<usize, TaskState>,
    /// The length of the record without a last line that was cut short.
    pub whole_bytes: u64,
}

impl History {
    pub fn read(mut record: impl BufRead) -> Result<History, HistoryError> {
        let (mut history, mut line) = (History::default(), Vec::new());
        for number in 1.. {
            line.clear();
            record.read_until(b'\n', &mut line)?;
            let outcome =
                if number == 1 { check_heading(&line) } else { history.add(&line, number) };
            let is_last = !line.ends_with(b"\n");
            match outcome {
                Err(HistoryError::NoHeading | HistoryError::Damaged(_)) if is_last => break,
                outcome => outcome?,
            }
            history.whole_bytes += line.len() as u64;
            if is_last {
                break;
            }
        }
        Ok(history)
    }

    fn add(&mut self, text: &[u8], line_number: usize) -> Result<(), HistoryError> {
        if text.trim_ascii().is_empty() {
            return Ok(());
        }
        let line: RecordLine =
            serde_json::from_slice(text).map_err(|_| HistoryError::Damaged(line_number))?;
        let task = line.task as usize;
        if self.states.insert(task, line.state).is_none() {
            let numbers = self.numbers.entry(line.command).or_default();
            numbers.insert(numbers.partition_point(|&other| other < task), task);
        }
        Ok(())
    }

    /// The tasks that have a start and no end.
    pub fn unended(&self) -> impl Iterator<Item = usize> {
        let started = self.states.iter().filter(|(_, state)| **state == TaskState::Started);
        started.map(|(&number, _)| number)
    }

    /// Those of `list` that have not succeeded. A new task is numbered by its place in the list,
    /// unless another has had that number.
    pub fn remaining<'a>(&'a self, list: &'a TaskList) -> impl Iterator<Item = FarmTask> + 'a {
        let mut highest = self.states.keys().copied().chain([list.count()]).max().unwrap_or(0);
        let mut matched: HashMap<&str, usize> = HashMap::new();
        let renumbered = list.iter().map(move |mut task| {
            let known = self.numbers.get_key_value(&task.command).and_then(|(command, numbers)| {
                let count = matched.entry(command).or_default();
                *count += 1;
                numbers.get(*count - 1)
            });
            if let Some(&number) = known {
                task.number = number;
            } else if self.states.contains_key(&task.number) {
                highest += 1;
                task.number = highest;
            }
            task
        });
        renumbered.filter(|task| self.states.get(&task.number) != Some(&TaskState::Succeeded))
    }
}

fn check_heading(line: &[u8]) -> Result<(), HistoryError> {
    match serde_json::from_slice(line) {
        Ok(RecordHeading { format: FORMAT, .. }) => Ok(()),
        Ok(RecordHeading { format, .. }) => Err(HistoryError::Format(format)),
        Err(_) => Err(HistoryError::NoHeading),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADING: &str = "{\"format\":1}\n";

    fn line(task: usize, state: &str, command: &str) -> String {
        format!("{}\n", serde_json::json!({"task": task, "state": state, "command": command}))
    }

    fn read(text: &str) -> Result<History, String> {
        History::read(text.as_bytes()).map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_last_line_may_be_cut_short() {
        let whole = [HEADING, &line(1, "started", "a")].concat();
        let ended = line(1, "succeeded", "a");
        for cut in 0..ended.len() - 1 {
            let history = read(&(whole.clone() + &ended[..cut])).unwrap();
            assert_eq!(history.whole_bytes, whole.len() as u64);
            assert_eq!(Vec::from_iter(history.unended()), [1]);
        }
        assert_eq!(read(&(whole.clone() + ended.trim_end())).unwrap().unended().count(), 0);
        assert_eq!(read(&HEADING[..5]).unwrap().whole_bytes, 0);
        let damaged = read(&[&whole, &ended[..9], "\n", &ended].concat());
        assert!(damaged.is_err_and(|message| message.starts_with("line 3 is damaged")));
    }

    #[test]
    fn another_format_is_refused() {
        assert!(read("{\"format\":2}\n").is_err_and(|message| message.contains("format 2")));
        assert!(read("notes\n").is_err_and(|message| message.contains("not the heading")));
    }
}
