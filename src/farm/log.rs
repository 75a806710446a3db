//! What a task's log says of its failure.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// A log's last line is looked for within this many bytes of its end.
const TAIL_BYTES: u64 = 16 << 10;

/// Open MPI puts each of its messages between two of these.
const OPEN_MPI_RULE: &str =
    "--------------------------------------------------------------------------";
/// Hydra's report of a failed rank starts with this, after a line of `=`.
const HYDRA_REPORT: &str = "=   BAD TERMINATION";

/// The end of a log; empty if it cannot be read.
pub fn tail(log: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.take(TAIL_BYTES).read_to_end(&mut bytes)
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The program's last line in the `tail` of its log, or else srun's.
pub fn last_line(tail: &str) -> Option<&str> {
    let before_report = tail.split_once(HYDRA_REPORT).map(|(before, _)| before.trim_end());
    let text = before_report.map_or(tail, |before| before.trim_end_matches('='));
    let lines = || text.rsplit(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let mut is_in_message = false;
    let is_programs = |line: &&str| {
        is_in_message ^= *line == OPEN_MPI_RULE;
        !is_in_message && *line != OPEN_MPI_RULE && !is_aside(line)
    };
    lines().find(is_programs).or_else(|| lines().find(|line| line.starts_with("srun: error")))
}

/// Whether a line is a launcher's, or one of gpurun's that is no error.
fn is_aside(line: &str) -> bool {
    let is_gpuruns = line.starts_with("gpurun: ")
        && (line.contains(" warning: ") || line.contains(" waiting up to "));
    let is_open_mpis = line.starts_with('[') && (line.contains("ORTE_") || line.contains(" help"));
    is_gpuruns || is_open_mpis || line.starts_with("srun: ") || line.starts_with("slurmstepd")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_slurm_and_gpurun_add_is_passed_over() {
        let ending =
            "slurmstepd-n1: error: *** STEP 3.1 CANCELLED\nsrun: error: n1: task 0: Killed\n";
        assert_eq!(last_line(&format!("10%\r20%\n\n{ending}")), Some("20%"));
        assert_eq!(last_line(ending), Some("srun: error: n1: task 0: Killed"));
        assert_eq!(last_line("gpurun: n1: warning: 1 rank shares cores\n"), None);
        assert_eq!(last_line("gpurun: no usable GPU\n"), Some("gpurun: no usable GPU"));
    }
}
