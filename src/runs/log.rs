//! What a run's log says of its failure.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::fault::visible;

/// A log's last line is looked for within this many bytes of its end. Many ranks' backtraces fit.
const TAIL_BYTES: u64 = 256 << 10;
/// A longer line is cut to this many characters.
const MAX_CHARACTERS: usize = 300;

/// Open MPI puts each of its messages between two of these.
const OPEN_MPI_RULE: &str =
    "--------------------------------------------------------------------------";

/// From a line with one of these on, a launcher or a runtime tells of the program's end.
const REPORT_STARTS: [&str; 10] = [
    "=   BAD TERMINATION",
    "*** Process received signal ***",
    "] Caught signal ",
    "application called MPI_Abort",
    "Error termination. Backtrace",
    "Backtrace for this error:",
    "] failed (exitcode: ",
    " closing signal SIG",
    "[launch.py:",
    "Exception raised from ",
];

/// The starts of lines that are a launcher's, or advice that follows every error of a program.
const ASIDES: [&str; 12] = [
    "srun: ",
    "slurmstepd",
    "[mpiexec@",
    "[proxy:",
    "note: run with `RUST_BACKTRACE",
    "CUDA kernel errors might be",
    "For debugging consider passing",
    "Compile with `TORCH_USE_",
    "Search for `cudaError",
    "For more information and tips for troubleshooting",
    "website at http",
    "Last command: ",
];

/// The codes that set colours or move the cursor.
static TERMINAL_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]").expect("a valid pattern"));

/// The end of a log; empty if it cannot be read.
pub fn tail(log: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.take(TAIL_BYTES).read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The program's last line in the `tail` of its log, fit for a terminal. If the program has said
/// nothing, it is the launcher's line on the failure.
pub fn last_line(tail: &str) -> Option<String> {
    let lines: Vec<&str> = tail.split(['\n', '\r']).map(str::trim).collect();
    let report = lines.iter().position(|line| starts_report(line));
    let before_report = &lines[..report.unwrap_or(lines.len())];
    let mut is_in_message = false;
    let is_programs = |line: &&&str| {
        is_in_message ^= **line == OPEN_MPI_RULE;
        !is_in_message && !is_aside(line)
    };
    let mut own = before_report.iter().rev().filter(is_programs).map(|line| plain(line));
    let launchers = || {
        let of_srun = lines.iter().rfind(|line| line.starts_with("srun: error"));
        of_srun.or_else(|| lines.get(report?)).map(|line| plain(line))
    };
    own.find(|line| line.contains(char::is_alphanumeric)).or_else(launchers)
}

fn starts_report(line: &str) -> bool {
    // DeepSpeed's launcher also writes while all is well.
    let is_routine = line.contains("[launch.py:") && !line.contains("sigkill_handler");
    !is_routine && REPORT_STARTS.iter().any(|start| line.contains(start))
}

/// Whether a line is a launcher's, or one of gpurun's that is no error.
fn is_aside(line: &str) -> bool {
    let is_gpuruns = line.starts_with("gpurun: ")
        && (line.contains(" warning: ") || line.contains(" waiting up to "));
    let is_open_mpis = line.starts_with('[') && (line.contains("ORTE_") || line.contains(" help"));
    let is_slurms = line.contains("error: *** STEP ");
    let is_torchs = line.contains("destroy_process_group() was not called");
    let without_rank = match line.split_once("]:") {
        Some((label, rest)) if label.starts_with("[rank") => rest.trim_start(),
        _ => line,
    };
    let is_listed =
        without_rank.is_empty() || ASIDES.iter().any(|start| without_rank.starts_with(start));
    is_gpuruns || is_open_mpis || is_slurms || is_torchs || is_listed
}

/// A line without colours and control characters, and not too long.
fn plain(line: &str) -> String {
    let text = TERMINAL_CODE.replace_all(line, "").replace('\t', " ");
    let text = text.trim();
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => visible(&text[..end]) + "…",
        None => visible(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(tail: &str) -> String {
        last_line(tail).unwrap_or_default()
    }

    #[test]
    fn what_slurm_and_gpurun_add_is_passed_over() {
        let ending =
            "slurmstepd-n1: error: *** STEP 3.1 CANCELLED\nsrun: error: n1: task 0: Killed\n";
        assert_eq!(last(&format!("10%\r20%\n\n{ending}")), "20%");
        assert_eq!(last(ending), "srun: error: n1: task 0: Killed");
        assert_eq!(last_line("gpurun: n1: warning: 1 rank shares cores\n"), None);
        assert_eq!(last("gpurun: no usable GPU\n"), "gpurun: no usable GPU");
    }

    #[test]
    fn real_launchers_reports_and_backtraces_are_passed_over() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/failures");
        let of = |name: &str| last(&tail(&folder.join(format!("{name}.log"))));
        for name in ["mpich-abort", "mpich-crash", "openmpi-abort", "openmpi-crash"] {
            assert_eq!(of(name), "mesh too fine", "{name}");
        }
        assert_eq!(of("torchrun"), "ValueError: mesh too fine");
        assert_eq!(of("gfortran"), "ERROR STOP 2");
    }

    #[test]
    fn advice_that_follows_every_error_is_passed_over() {
        let log = "[rank0]: RuntimeError: CUDA error: out of memory\n\
            [rank0]: For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n[rank0]:\n-----\n";
        assert_eq!(last(log), "[rank0]: RuntimeError: CUDA error: out of memory");
    }

    #[test]
    fn a_line_is_made_fit_for_a_terminal() {
        assert_eq!(
            last("\x1b[1;31merror:\x1b[0m\tno\x07 \x1b]0;x\n\x1b[0m"),
            r"error: no\u{7} \u{1b}]0;x"
        );
        assert_eq!(last(&"é".repeat(5000)), "é".repeat(MAX_CHARACTERS) + "…");
    }
}
