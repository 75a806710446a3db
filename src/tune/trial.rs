//! What became of one run of one setting.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::ExitStatus;

use serde::Serialize;

use super::gpus::{self, UsedGpus};
use super::metric::{self, Metric, NoFigure};
use super::process::log_in;
use crate::fault::visible;
use crate::report::{RecordedRun, RunFigures, RunReport};
use crate::runs::{describe_ending, log};
use crate::sys;
use crate::units::{Mib, elapsed};

/// gpurun fails before the program starts, so its message is within this many bytes of a log's start.
const MESSAGE_WITHIN: u64 = 1 << 16;

/// One run, as `gpurun tune --json` shows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Trial {
    /// Whether it was a warm-up, which does not count.
    pub warm_up: bool,
    /// Its wall time.
    pub seconds: f64,
    /// Its figure, unless it failed.
    pub value: Option<f64>,
    /// Why it has no figure.
    pub failure: Option<String>,
    /// The last line of its output, if it failed.
    pub last_line: Option<String>,
    /// Its GPUs, if it has a report.
    pub gpus: Option<UsedGpus>,
    /// The most memory that its processes had on one GPU.
    pub peak_memory_mib: Option<Mib>,
    /// The most that was in use on one of its GPUs, by any process.
    pub peak_used_mib: Option<Mib>,
    /// The mean utilisation of its GPUs.
    pub utilization_percent: Option<f64>,
    /// The id of its report's verdict.
    pub verdict: Option<&'static str>,
    /// The folder with its output and its report, within the sweep's.
    pub folder: String,
}

/// Why a run has no figure.
#[derive(Debug, thiserror::Error)]
enum TrialFailure {
    #[error("timed out after {}", elapsed(*seconds))]
    TimedOut { seconds: f64 },
    #[error("{}", ending(*status, message.as_deref()))]
    Unsuccessful {
        status: ExitStatus,
        /// What gpurun said, if it was gpurun that failed.
        message: Option<String>,
    },
    #[error("{0}{fix}", fix = .0.fix().map_or(String::new(), |fix| format!("; {fix}")))]
    Output(#[from] NoFigure),
}

fn ending(status: ExitStatus, message: Option<&str>) -> String {
    let ending = describe_ending(status);
    match message {
        Some(message) => format!("{ending}: {message}"),
        None => ending,
    }
}

impl Trial {
    /// Reads what a run has left in `folder`. `status` is `None` if it was ended at its time limit.
    pub fn read(folder: &Path, status: Option<ExitStatus>, seconds: f64, metric: &Metric) -> Trial {
        let value = figure(&log_in(folder), status, seconds, metric);
        let run = RecordedRun::newest(&[folder.to_owned()]).ok();
        let report = run.as_ref().map(RunReport::of);
        let figures = report.as_ref().map(|report| &report.figures);
        let last_line = || log::last_line(&log::tail(&log_in(folder)));
        Trial {
            warm_up: false,
            seconds,
            value: value.as_ref().ok().copied(),
            last_line: if value.is_err() { last_line() } else { None },
            gpus: figures.map(gpus::used_by),
            peak_memory_mib: figures.and_then(RunFigures::job_peak),
            peak_used_mib: figures.and_then(peak_used),
            failure: value.err().map(|failure| visible(&failure.to_string())),
            utilization_percent: figures.and_then(RunFigures::busy),
            verdict: report.map(|report| report.verdict().id),
            folder: sys::file_name(folder),
        }
    }
}

fn peak_used(run: &RunFigures) -> Option<Mib> {
    let peaks: Option<Vec<Mib>> = run.gpus.iter().map(|gpu| gpu.record.peak_mib).collect();
    peaks?.into_iter().max()
}

fn figure(
    log: &Path,
    status: Option<ExitStatus>,
    seconds: f64,
    metric: &Metric,
) -> Result<f64, TrialFailure> {
    let status = status.ok_or(TrialFailure::TimedOut { seconds })?;
    if !status.success() {
        return Err(TrialFailure::Unsuccessful { status, message: first_message(log) });
    }
    let Some(pattern) = metric.pattern() else { return Ok(seconds) };
    let output = File::open(log).map_err(NoFigure::Unreadable)?;
    Ok(metric::last_figure(pattern, output)?)
}

/// The first line that gpurun wrote in a run's log, to be quoted whole.
fn first_message(log: &Path) -> Option<String> {
    let start = BufReader::new(File::open(log).ok()?.take(MESSAGE_WITHIN));
    let mut lines = start.lines().map_while(Result::ok);
    lines.find_map(|line| Some(line.strip_prefix("gpurun: ")?.to_owned()))
}
