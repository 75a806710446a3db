//! One run of one setting: gpurun itself, with `--report` for the GPUs' utilisation.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde::Serialize;

use super::grid::Flag;
use super::metric::{self, Metric};
use crate::fault::visible;
use crate::report::{RecordedRun, Report};
use crate::sys::signals::Signals;
use crate::sys::{self, command};
use crate::units::elapsed;

/// How long a launcher gets to clear its ranks away.
const GRACE: Duration = Duration::from_secs(10);

/// What became of a run.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Trial {
    pub warm_up: bool,
    pub seconds: f64,
    /// Its figure, or else `failure`.
    pub value: Option<f64>,
    pub failure: Option<String>,
    pub utilization_percent: Option<f64>,
    /// The id of its report's verdict.
    pub verdict: Option<&'static str>,
    /// The folder with its output and its report, within the sweep's.
    pub folder: String,
}

/// How a run's process came to an end.
pub enum Ending {
    Exited(ExitStatus),
    OutOfTime,
    Signalled(i32),
}

pub fn log_in(folder: &Path) -> PathBuf {
    folder.join("output.log")
}

/// Runs a program under gpurun, for `limit` at most. Returns how it ended and after how long.
pub fn run(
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
    let mut command = Command::new(sys::OWN_EXECUTABLE);
    command
        .arg0("gpurun")
        .args(flags.iter().map(Flag::word))
        .arg(report)
        .args(["--quiet", "--"])
        .args(program);
    // In a group of its own, so that all of it can be ended and a Ctrl-C reaches only us.
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
    let start = Instant::now();
    let mut child = signals.spawn(&mut command, Signal::TERM)?;
    let mut cut = None;
    while cut.is_none() && !has_exited(&child) {
        tick(start.elapsed());
        cut = match limit.checked_sub(start.elapsed()) {
            Some(left) => signals
                .next(left.min(Duration::from_secs(1)))
                .filter(|signal| signal.is_fatal())
                .map(|signal| Ending::Signalled(signal.number)),
            None => Some(Ending::OutOfTime),
        };
    }
    let seconds = start.elapsed().as_secs_f64();
    if cut.is_some() {
        let _ = kill_process_group(Pid::from_child(&child), Signal::TERM);
        command::poll(GRACE, || has_exited(&child).then_some(()));
    }
    // What it left running would slow the next run.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let status = command::wait(&mut child, GRACE)?;
    Ok((cut.or(status.map(Ending::Exited)).unwrap_or(Ending::OutOfTime), seconds))
}

/// Leaves the child unreaped, so that the id of its group stays its own.
fn has_exited(child: &Child) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(Pid::from_child(child)), options), Ok(None))
}

impl Trial {
    /// Reads what a run has left in `folder`. `status` is `None` if it was ended at its time limit.
    pub fn read(folder: &Path, status: Option<ExitStatus>, seconds: f64, metric: &Metric) -> Trial {
        let log = log_in(folder);
        let value = match (status, metric.pattern()) {
            (None, _) => Err(format!("timed out after {}", elapsed(seconds))),
            (Some(status), _) if !status.success() => Err(describe(status, &log)),
            (_, None) => Ok(seconds),
            (_, Some(pattern)) => File::open(&log)
                .and_then(|output| metric::last_figure(pattern, output))
                .unwrap_or_else(|error| {
                    Err(format!("its output cannot be read ({})", sys::reason(&error)))
                }),
        };
        let run = RecordedRun::newest(&[folder.to_owned()]).ok();
        let report = run.as_ref().map(Report::of);
        Trial {
            warm_up: false,
            seconds,
            value: value.as_ref().ok().copied(),
            failure: value.err().map(|failure| visible(&failure)),
            utilization_percent: report.as_ref().and_then(|report| report.figures.busy()),
            verdict: report.map(|report| report.findings[0].id),
            folder: sys::file_name(folder),
        }
    }
}

/// The status, with gpurun's own message if it was gpurun that failed.
fn describe(status: ExitStatus, log: &Path) -> String {
    use std::io::{BufRead, Read};
    let ending =
        status.signal().map_or(format!("exit status {}", status.code().unwrap_or(1)), |number| {
            format!("killed by signal {number}")
        });
    let start = File::open(log)
        .map(|file| io::BufReader::new(file.take(1 << 16)).lines().map_while(Result::ok));
    let message = start
        .into_iter()
        .flatten()
        .find_map(|line| Some(line.strip_prefix("gpurun: ")?.to_owned()));
    message.map_or(ending.clone(), |message| format!("{ending}: {message}"))
}
