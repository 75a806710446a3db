//! A file with one shell line for each task.

use std::borrow::Cow;
use std::io::Read;

use super::shell_line::ShellLine;
use crate::node::file::{BadCharacter, ParseError, read_text};
use crate::sys::reason;

const MAX_MIB: u64 = 256;
/// A task's line passes through launchers as one argument.
const MAX_LINE_KIB: usize = 32;

/// Why a file holds no list of tasks.
#[derive(Debug, thiserror::Error)]
pub enum TaskFileError {
    #[error("{}; name a file with one shell line for each task", reason(.0))]
    Unreadable(#[from] std::io::Error),
    #[error("it is larger than the limit of {MAX_MIB} MiB; split it")]
    TooLarge,
    #[error("it has no task; write one shell line for each")]
    Empty,
    #[error(transparent)]
    Line(#[from] ParseError),
}

/// Why a line cannot be a task.
#[derive(Debug, thiserror::Error)]
enum BadTask {
    #[error(transparent)]
    Character(#[from] BadCharacter),
    #[error("it is longer than the limit of {MAX_LINE_KIB} KiB; put the command in a script")]
    TooLong,
    #[error("it ends with &, so the task would end before its program; remove the &")]
    InBackground,
    #[error("it starts with an option; if it belongs to the line before, end that with \\")]
    NoProgram,
    #[error(
        "a command such as cd or export has no effect on the other lines, since each has a shell of its own; run it before gpurun farm, or join it to a task with &&"
    )]
    OnlySetsUp,
}

/// The text of such a file, in which every line is in order.
pub struct TaskFile(String);

impl TaskFile {
    pub fn read(source: impl Read) -> Result<TaskFile, TaskFileError> {
        let file = TaskFile(read_text(source, MAX_MIB << 20)?.ok_or(TaskFileError::TooLarge)?);
        for (line, command) in file.numbered() {
            check(&command).map_err(|cause| ParseError::new(line, cause))?;
        }
        if file.commands().next().is_none() {
            return Err(TaskFileError::Empty);
        }
        Ok(file)
    }

    /// Each task's command.
    pub fn commands(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.numbered().map(|(_, command)| command)
    }

    /// The same, each after the number of the line that it starts on.
    fn numbered(&self) -> impl Iterator<Item = (usize, Cow<'_, str>)> {
        let mut lines = (1..).zip(self.0.lines());
        std::iter::from_fn(move || {
            let is_task = |line: &str| !line.is_empty() && !line.starts_with('#');
            let (number, first) = lines.find(|(_, line)| is_task(line.trim()))?;
            let mut command = Cow::Borrowed(first.trim());
            while is_continued(&command) {
                let next = lines.next().map_or("", |(_, next)| next.trim_end());
                let is_comment = next.trim_start().starts_with('#');
                if is_comment && next.ends_with('\\') {
                    continue;
                }
                let joined = command.to_mut();
                joined.pop();
                joined.push_str(if is_comment { "" } else { next });
            }
            Some((number, command))
        })
    }
}

/// Whether a line ends with a backslash that no other one quotes, outside a comment.
fn is_continued(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
        && !ShellLine::read(line).has_comment
}

/// Finds what a shell would take in another way than it looks.
fn check(command: &str) -> Result<(), BadTask> {
    if command.len() > MAX_LINE_KIB << 10 {
        return Err(BadTask::TooLong);
    }
    if let Some(bad) = command.chars().find_map(BadCharacter::inside_quotes) {
        return Err(bad.into());
    }
    let line = ShellLine::read(command);
    if let Some(bad) = line.code.chars().find_map(BadCharacter::outside_quotes) {
        return Err(bad.into());
    }
    if line.is_in_background() {
        Err(BadTask::InBackground)
    } else if command.starts_with('-') {
        Err(BadTask::NoProgram)
    } else if line.only_sets_up() {
        Err(BadTask::OnlySetsUp)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(bytes: &[u8]) -> Result<Vec<String>, String> {
        let file = TaskFile::read(bytes).map_err(|error| error.to_string())?;
        Ok(file.commands().map(Cow::into_owned).collect())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let text = "#!/bin/sh\r\n\r\n  ./a 'é' \r\n # ./b \\\r\n./c \\\r\n  --fast\r\necho \\\\";
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into(), format!("\u{feff}{text}").into_bytes(), utf16] {
            assert_eq!(commands(&bytes).unwrap(), ["./a 'é'", "./c   --fast", "echo \\\\"]);
        }
    }

    #[test]
    fn a_comment_neither_continues_nor_swallows_a_line() {
        let read = |text: &str| commands(text.as_bytes()).unwrap();
        assert_eq!(read("a \\\n#  --lr 1 \\\n --fast\nb"), ["a  --fast", "b"]);
        assert_eq!(read("a \\\n  # --fast\nb"), ["a ", "b"]);
        assert_eq!(read("a # old \\\nb"), ["a # old \\", "b"]);
    }

    #[test]
    fn what_a_shell_would_misread_is_refused_with_its_line() {
        for (line, cause) in [
            (&b"./a &"[..], "remove the &"),
            (b"./a >log 2>&1 & # first", "remove the &"),
            (b"  --epochs 5", "starts with an option"),
            (b"cd /data # first", "no effect on the other lines"),
            (b"export LR='1 2'", "no effect"),
            (b"LR=3", "no effect"),
            (b"module load cuda", "no effect"),
            (b". venv/bin/activate", "no effect"),
            (b"./a 'caf\xe9'", "not UTF-8"),
            (b".\0/\0a\0", "zero byte"),
            ("./a\u{a0}1".as_bytes(), "non-breaking space"),
            ("./a “b c”".as_bytes(), "quotation mark"),
            (&[b'a'; 40_000], "32 KiB"),
        ] {
            let message = commands(&[b"true\n\n", line].concat()).unwrap_err();
            assert!(message.starts_with("line 3: ") && message.contains(cause), "{message}");
        }
        assert!(commands(b"# nothing\n\n").unwrap_err().contains("no task"));
    }

    #[test]
    fn quoted_text_and_comments_may_hold_anything() {
        for line in [
            "echo '&'",
            "echo \\&",
            "echo \"it’s \\\" \u{a0}\"",
            "a & b & wait # it’s &",
            "cd x && ./a",
            "A=1 ./a",
            "source job.sh",
        ] {
            assert_eq!(commands(line.as_bytes()).unwrap(), [line]);
        }
    }
}
