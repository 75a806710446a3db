//! Warnings about lines that a farm can run, but that will not do what they seem to.

use super::shell_line::ShellLine;
use super::tasks::TaskList;
use crate::gpu::mask;
use crate::site::launcher::starts_ranks;
use crate::sys::file_name;

/// How the tasks will be started.
#[derive(Clone, Copy)]
pub struct TaskStart {
    pub ranks: usize,
    pub is_step: bool,
}

/// One warning for each kind of mistake, with the first task that has it.
pub fn warnings(list: &TaskList, start: TaskStart) -> Vec<String> {
    let checks = [overwrites_output, starts_own_ranks, chooses_gpu];
    let mut found = [const { None }; 3];
    for (number, line) in (1..).zip(list.shell_lines()) {
        let line = ShellLine::read(&line);
        for (check, first) in checks.iter().zip(&mut found).filter(|(_, first)| first.is_none()) {
            *first = check(&line, start).map(|text| format!("task {number} {text}"));
        }
    }
    found.into_iter().flatten().collect()
}

fn overwrites_output(line: &ShellLine, start: TaskStart) -> Option<String> {
    let is_shared = |file: &str| !file.contains("RANK") && !file.contains("rank}");
    (start.ranks > 1 && line.overwritten().any(is_shared)).then(|| {
        format!(
            "has a >, and each of its {} ranks runs the whole line, so they overwrite each other's output; use >>, or read the task's log",
            start.ranks
        )
    })
}

fn starts_own_ranks(line: &ShellLine, start: TaskStart) -> Option<String> {
    if !start.is_step {
        return None;
    }
    let launcher = line.programs().find(|name| starts_ranks(&file_name(name.as_ref())))?;
    Some(format!(
        "starts its ranks with {launcher}, which may put them on other tasks' nodes and GPUs; drop that, and give -n to gpurun farm"
    ))
}

fn chooses_gpu(line: &ShellLine, _: TaskStart) -> Option<String> {
    let is_set = |name: &&str| {
        let assignment = line.code.split_once(&format!("{name}="));
        assignment.is_some_and(|(_, value)| value.starts_with(|first: char| first.is_ascii_digit()))
    };
    let name = mask::MASKS.into_iter().find(is_set)?;
    Some(format!("sets {name}, and so leaves the GPU that it is given; drop that"))
}
