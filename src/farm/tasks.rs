//! A farm's tasks. They are made one at a time, so that a long list takes little memory.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use super::shell_line::plain_words;
use super::task_file::{TaskFile, TaskFileError};
use crate::fault::Fault;
use crate::runs::{Axis, Flag, combination, count_combinations};
use crate::sys::Env;
use crate::sys::command::{quote, quote_all};

const MAX_COMBINATIONS: usize = 1_000_000;

/// Not `sh`, which on Debian takes `./solver &>log` for a command in the background.
const SHELL: &str = "bash";

/// One task.
#[derive(Clone, Debug)]
pub struct FarmTask {
    /// Counted from 1. It names the task's log.
    pub number: usize,
    /// What it runs, as a shell line. The record knows a task by this.
    pub command: String,
    /// Its own options to gpurun.
    pub flags: Vec<Flag>,
    /// The program and its arguments; `None` for a line of a file.
    words: Option<Vec<OsString>>,
}

impl FarmTask {
    /// The program and its arguments. A line that needs no shell gets none. That is quicker, and
    /// gpurun then sees which MPI the program has.
    pub fn program(&self, env: &Env) -> Vec<OsString> {
        self.words.clone().unwrap_or_else(|| {
            let line = self.command.as_str();
            let words = plain_words(env, line).unwrap_or_else(|| vec![SHELL, "-c", line]);
            words.into_iter().map(OsString::from).collect()
        })
    }
}

/// All the tasks.
pub struct TaskList {
    /// Names the list, to tell its folder from those of other farms: a file's path, or a program.
    pub source: String,
    origin: TaskOrigin,
}

enum TaskOrigin {
    File(TaskFile),
    Grid { axes: Vec<Axis>, program: Vec<OsString> },
}

impl TaskList {
    /// One task for each line of a file. `-` is standard input.
    pub fn read(env: &Env, path: &Path) -> Result<TaskList, Fault> {
        let (name, file) = if path == Path::new("-") {
            ("standard input".into(), TaskFile::read(std::io::stdin().lock()))
        } else {
            (quote(path), File::open(path).map_err(TaskFileError::from).and_then(TaskFile::read))
        };
        let file = file.map_err(|error| Fault::usage(format!("{name}: {error}")))?;
        crate::launch::locate(env, &[SHELL.into()])?;
        Ok(TaskList { source: name_of(path).unwrap_or("-".into()), origin: TaskOrigin::File(file) })
    }

    /// One task for each combination of the variables' values.
    pub fn of_grid(axes: Vec<Axis>, program: Vec<OsString>) -> Result<TaskList, Fault> {
        if count_combinations(&axes) > MAX_COMBINATIONS {
            return Err(Fault::usage(format!(
                "--vary gives more than the limit of {MAX_COMBINATIONS} combinations; try fewer values"
            )));
        }
        Ok(TaskList { source: quote_all(&program), origin: TaskOrigin::Grid { axes, program } })
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        match &self.origin {
            TaskOrigin::File(file) => file.commands().count(),
            TaskOrigin::Grid { axes, .. } => count_combinations(axes),
        }
    }

    /// The tasks of a file, in order.
    pub fn shell_lines(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let file = match &self.origin {
            TaskOrigin::File(file) => Some(file),
            TaskOrigin::Grid { .. } => None,
        };
        file.into_iter().flat_map(TaskFile::commands)
    }

    /// The tasks, numbered in order.
    pub fn iter(&self) -> Box<dyn Iterator<Item = FarmTask> + '_> {
        match &self.origin {
            TaskOrigin::File(file) => {
                Box::new((1..).zip(file.commands()).map(|(number, line)| of_line(number, &line)))
            }
            TaskOrigin::Grid { axes, program } => {
                Box::new((1..=self.count()).map(|number| of_combination(number, axes, program)))
            }
        }
    }
}

/// A file's path, which stays the same if the present folder is renamed with it. A pipe has none.
fn name_of(file: &Path) -> Option<String> {
    let path = file.canonicalize().ok().filter(|path| path.is_file())?;
    let here = std::env::current_dir().unwrap_or_default();
    Some(quote(path.strip_prefix(here).unwrap_or(&path)))
}

fn of_line(number: usize, line: &str) -> FarmTask {
    FarmTask { number, command: line.into(), flags: Vec::new(), words: None }
}

fn of_combination(number: usize, axes: &[Axis], program: &[OsString]) -> FarmTask {
    let mut values: Vec<_> = axes.iter().zip(combination(axes, number - 1)).collect();
    let flags = values.iter().map(|(axis, value)| axis.flag(value)).collect();
    // The order of the --vary options does not make it another task.
    values.sort_by_key(|(axis, _)| &axis.name);
    let assignments: String =
        values.iter().map(|(axis, value)| format!("{}={} ", axis.name, quote(value))).collect();
    FarmTask {
        number,
        command: assignments + &quote_all(program),
        flags,
        words: Some(program.to_vec()),
    }
}
