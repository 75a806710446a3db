//! The messages for gpurun among the ranks' text on srun's standard error.

use std::ffi::CStr;
use std::io::Write;

use crate::sys::signals::Received;

/// The name that srun is started under. It puts that before its messages, which tells them from
/// the same words in a rank's output. The user sees the usual name.
pub const SRUN: &str = "srun(gpurun)";

/// A rank's two messages. They are seen only if the user has sent the ranks' errors to a file.
const ASKED_TO_END: &str = "gpurun: Slurm has told the ranks to end\n";
const SIGNALLED: &str = "gpurun: Slurm has sent the ranks a signal\n";

#[derive(Debug, PartialEq)]
pub enum News {
    /// A rank has failed, with this status if it is known.
    Failure(Option<u8>),
    Signal {
        asks_to_end: bool,
    },
}

/// A rank's side: tells the launching gpurun of a signal that may make the ranks save and exit.
pub fn report(signal: Received) {
    if signal.may_end_program() {
        let message = if signal.is_fatal() { ASKED_TO_END } else { SIGNALLED };
        let _ = std::io::stderr().write_all(message.as_bytes());
    }
}

/// Splits what srun wrote into the text for the user and the news for us.
pub fn sift(written: &[u8]) -> (Vec<u8>, Vec<News>) {
    let (mut text, mut news) = (Vec::new(), Vec::new());
    for line in written.split_inclusive(|&byte| byte == b'\n') {
        let ours =
            [ASKED_TO_END, SIGNALLED].into_iter().find(|ours| line.ends_with(ours.as_bytes()));
        if let Some(message) = ours {
            news.push(News::Signal { asks_to_end: message == ASKED_TO_END });
            // Before it is a rank's unfinished line, or the label of `srun --label`.
            let before = &line[..line.len() - message.len()];
            if !is_label(before) {
                text.extend(before);
            }
        } else if let Some(at) = line.windows(SRUN.len()).position(|part| part == SRUN.as_bytes()) {
            let message = &line[at + SRUN.len()..];
            news.extend(failure(&String::from_utf8_lossy(message)));
            text.extend([&line[..at], b"srun", message].concat());
        } else {
            text.extend(line);
        }
    }
    (text, news)
}

fn is_label(text: &[u8]) -> bool {
    text.strip_suffix(b": ")
        .is_some_and(|rank| rank.trim_ascii_start().iter().all(u8::is_ascii_digit))
}

/// Reads `: error: n1: tasks 0-2: Exited with exit code 3`, or a signal's name at the end.
fn failure(message: &str) -> Option<News> {
    let (_hosts, rest) = message.strip_prefix(": error: ")?.split_once(": task")?;
    let (tasks, cause) =
        rest.strip_prefix('s').unwrap_or(rest).strip_prefix(' ')?.split_once(": ")?;
    if !tasks.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let cause = cause.trim_end().trim_end_matches(" (core dumped)");
    Some(News::Failure(match cause.strip_prefix("Exited with exit code ") {
        Some(code) => code.parse().ok(),
        None => (1..=64).find(|&number| signal_name(number) == cause).map(|number| 128 + number),
    }))
}

fn signal_name(number: u8) -> String {
    // SAFETY: for any number the result is a string, which is copied before the next call.
    unsafe { CStr::from_ptr(libc::strsignal(number.into())) }.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sifted(written: &str) -> (String, Vec<News>) {
        let (text, news) = sift(written.as_bytes());
        (String::from_utf8(text).unwrap(), news)
    }

    #[test]
    fn failures_are_read_from_sruns_own_messages() {
        for (message, expected) in [
            ("error: n[1-2]: tasks 0-2,5: Exited with exit code 3", vec![News::Failure(Some(3))]),
            ("error: n1: task 4: Segmentation fault (core dumped)", vec![News::Failure(Some(139))]),
            ("error: n1: task 0: Out Of Memory", vec![News::Failure(None)]),
            ("error: _fork: task/affinity: failed", vec![]),
            ("n1: task 0: Completed", vec![]),
        ] {
            let shown = format!("50%srun: {message}\n");
            assert_eq!(sifted(&format!("50%{SRUN}: {message}\n")), (shown.clone(), expected));
            assert_eq!(sifted(&shown), (shown, vec![]));
        }
    }

    #[test]
    fn a_ranks_report_is_not_shown() {
        let (text, news) = sifted(&format!("a\n 12: {SIGNALLED}50%{ASKED_TO_END}b"));
        assert_eq!(text, "a\n50%b");
        assert_eq!(news, [News::Signal { asks_to_end: false }, News::Signal { asks_to_end: true }]);
    }
}
