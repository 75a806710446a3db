//! A finished command, and what tests ask of it.

use std::collections::BTreeMap;
use std::fmt;
use std::process::{Command, Stdio};
use std::time::Duration;

use gpurun::internal::sys::command::{memory_file, read_back, wait};

const TIME_LIMIT: Duration = Duration::from_secs(700);

pub struct Output {
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "status {}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

impl Output {
    /// Runs a command whose standard input stays open and empty, like a terminal's. At the end of its
    /// input, MPICH's mpiexec writes to its proxy, and fails if a short job has already ended.
    #[track_caller]
    pub fn of(command: &mut Command) -> Output {
        let (stdout, stderr) = (memory_file().unwrap(), memory_file().unwrap());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let Some(status) = wait(&mut child, TIME_LIMIT).unwrap() else {
            child.kill().unwrap();
            panic!("{command:?} has not ended within {TIME_LIMIT:?}");
        };
        Output {
            status: gpurun::internal::sys::signals::shell_status(status),
            stdout: read_back(stdout).unwrap(),
            stderr: read_back(stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Output {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: u8) -> Output {
        assert_eq!(self.status, status, "{self}");
        self
    }

    /// Succeeded, and gpurun said nothing.
    #[track_caller]
    pub fn silent(self) -> Output {
        assert!(self.messages().is_empty(), "{self}");
        self.ok()
    }

    pub fn messages(&self) -> Vec<&str> {
        self.stderr.lines().filter(|line| line.starts_with("gpurun: ")).collect()
    }

    /// gpurun printed one line, which holds every one of `parts`.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Output {
        assert!(
            matches!(self.messages()[..], [line] if parts.iter().all(|part| line.contains(part))),
            "expected one line with {parts:?}\n{self}"
        );
        self
    }

    /// Exited with `status` and one message, and the program printed nothing.
    #[track_caller]
    pub fn refuses(self, status: u8, parts: &[&str]) {
        assert_eq!(self.stdout, "", "{self}");
        self.exits(status).says(parts);
    }

    /// Its standard output holds every one of `parts`.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) -> Output {
        assert!(parts.iter().all(|part| self.stdout.contains(part)), "expected {parts:?}\n{self}");
        self
    }

    /// The lines of standard output, in the order of the numbers that they start with.
    pub fn lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> =
            self.stdout.lines().map(|line| line.trim_matches(['\r', '\0', ' '])).collect();
        lines.sort_by_key(|line| {
            (line.split(' ').next().and_then(|word| word.parse::<u32>().ok()), *line)
        });
        lines
    }

    /// One word of each line.
    pub fn column(&self, index: usize) -> Vec<&str> {
        self.lines()
            .into_iter()
            .map(|line| line.split(' ').nth(index).unwrap_or_default())
            .collect()
    }

    /// How often each word of a column occurs, in the words' order.
    pub fn tally(&self, index: usize) -> Vec<usize> {
        let mut counts = BTreeMap::new();
        self.column(index).into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
        counts.into_values().collect()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }
}
