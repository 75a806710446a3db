//! The process of one run: gpurun itself, with `--report` for the GPUs' utilisation.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use crate::runs::{Flag, RunProcess};
use crate::sys::signals::Signals;

/// How long a launcher gets to clear its ranks away.
const GRACE: Duration = Duration::from_secs(10);

/// How a run's process came to an end.
pub enum Ending {
    Exited(ExitStatus),
    OutOfTime,
    Signalled(i32),
}

/// The file in a run's folder that holds its output.
pub fn log_in(folder: &Path) -> PathBuf {
    folder.join("output.log")
}

/// Runs a program under `gpurun`, for `limit` at most. Returns how it ended and after how long.
pub fn run(
    gpurun: &Path,
    flags: &[Flag],
    program: &[OsString],
    folder: &Path,
    limit: Duration,
    signals: &Signals,
    tick: &mut dyn FnMut(Duration),
) -> io::Result<(Ending, f64)> {
    std::fs::create_dir_all(folder)?;
    let log = File::options().create(true).append(true).open(log_in(folder))?;
    let mut report = OsString::from("--report=");
    report.push(folder);
    let mut options: Vec<OsString> = flags.iter().map(|flag| flag.word().into()).collect();
    // The figures are read from the output as the program wrote it.
    options.extend([report, "--quiet".into(), "--no-label".into(), "--no-log".into()]);
    let start = Instant::now();
    let mut run = RunProcess::start(gpurun, &options, program, &[], log, signals)?;
    let ending = loop {
        if let Some(status) = run.status() {
            break Ending::Exited(status);
        }
        tick(start.elapsed());
        let Some(left) = limit.checked_sub(start.elapsed()) else { break Ending::OutOfTime };
        if let Some(signal) = signals.next(left.min(Duration::from_secs(1)))
            && signal.is_fatal()
        {
            break Ending::Signalled(signal.number);
        }
    };
    let seconds = start.elapsed().as_secs_f64();
    // What it left running would slow the next run.
    run.end(GRACE, || matches!(ending, Ending::Exited(_)));
    Ok((ending, seconds))
}
