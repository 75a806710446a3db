//! A report as a few lines and as tables. The page uses the same rows.

use super::text::{brief, columns, known, titles};
use crate::fault::visible;
use crate::report::{GpuFigures, RankFigures, RunFigures, RunReport, RunState};
use crate::sample::Series;
use crate::sys::IdSet;
use crate::sys::command::quote;
use crate::units::{Mib, counted, elapsed, percent};

/// More rows than this are left to the page and the JSON.
const MAX_ROWS: usize = 16;

/// The findings, the first of which is the verdict, and what was not measured.
pub fn verdict_lines(report: &RunReport) -> Vec<String> {
    let mut lines = Vec::new();
    for (i, finding) in report.findings.iter().enumerate() {
        lines.push(format!("{} {}", if i == 0 { "verdict:" } else { "also:   " }, finding.title));
        lines.extend(finding.evidence.iter().map(|line| format!("   seen: {line}")));
        lines.extend(finding.fix.iter().map(|fix| format!("    fix: {fix}")));
    }
    lines.extend(report.gaps.iter().map(|gap| format!("missing: {gap}")));
    lines.iter().map(|line| visible(line)).collect()
}

pub fn command(run: &RunFigures) -> String {
    run.job.command.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// `40 ranks on 2 GPUs for 2 min 20 s`.
pub fn headline(run: &RunFigures) -> String {
    let (ranks, gpus) = (counted(run.ranks.len(), "rank"), counted(run.gpus.len(), "GPU"));
    let id = run.job.id.as_ref().map_or(String::new(), |id| format!(", Slurm job {id}"));
    format!("{ranks} on {gpus} for {}{id}", elapsed(run.lasted()))
}

/// `exit status 0`, `rank 2: killed by signal 9`, `still running`; `None` if nothing is known.
pub fn ending(run: &RunFigures) -> Option<String> {
    match run.state() {
        RunState::CutShort if run.lasted() > run.seconds => {
            return Some(format!("only the first {} could be saved", elapsed(run.seconds)));
        }
        RunState::Running => return Some("still running".into()),
        RunState::Watched => return Some("watched while it ran".into()),
        RunState::Ended | RunState::CutShort => {}
    }
    match (run.exit(), run.failure()) {
        (Some(exit), Some(rank)) if run.job.ranks > 1 => {
            Some(format!("rank {}: {exit}", rank.record.rank))
        }
        (Some(exit), _) => Some(exit.to_string()),
        (None, _) if run.state() == RunState::CutShort => Some("cut short".into()),
        (None, _) => match run.ranks.iter().filter(|rank| rank.record.exit.is_some()).count() {
            0 => run.is_watch().then(|| "ended while it was watched".into()),
            known => Some(format!(
                "exit status 0 in {known} of {} ranks, not known of the rest",
                run.job.ranks
            )),
        },
    }
}

/// `3 GiB`, or `3 GiB (asked 4 GiB)` with `--gpu-mem`.
fn peak_and_request(peak: Option<Mib>, asked: Option<Mib>) -> String {
    known(peak) + &asked.map_or(String::new(), |asked| format!(" (asked {asked})"))
}

fn mean(series: &Series, digits: usize, unit: &str) -> String {
    known(series.mean().map(|value| format!("{value:.digits$}{unit}")))
}

pub const GPU_TITLES: [&str; 10] = [
    "GPU",
    "Ranks",
    "Busy",
    "Job's peak",
    "Card's peak",
    "Power",
    "Clock",
    "Throttled",
    "To GPU",
    "From GPU",
];

pub fn gpu_row(gpu: &GpuFigures) -> Vec<String> {
    let record = gpu.record;
    vec![
        gpu.label.clone(),
        brief(&gpu.given),
        known(gpu.busy().map(|busy| percent(busy / 100.0))),
        peak_and_request(gpu.job_peak(), gpu.asked),
        known(record.peak_mib),
        mean(&record.power_w, 0, " W"),
        mean(&record.clock_mhz, 0, " MHz"),
        known(record.throttled.mean().map(percent)),
        mean(&record.to_gpu_mbs, 0, " MB/s"),
        mean(&record.from_gpu_mbs, 0, " MB/s"),
    ]
}

pub fn rank_titles(run: &RunFigures) -> Vec<String> {
    let in_runtime = format!("In {}", run.vendor().runtime());
    titles([
        "Rank",
        "GPU",
        "CPUs",
        "Cores used",
        "Cores lacking",
        "Busiest thread",
        "In MPI",
        &in_runtime,
        "Storage wait",
        "I/O",
        "Host memory",
        "GPU memory",
    ])
}

pub fn rank_row(rank: &RankFigures) -> Vec<String> {
    let record = rank.record;
    vec![
        record.pid.map_or(record.rank.to_string(), |pid| format!("{} (pid {pid})", record.rank)),
        brief(&record.gpus.iter().map(|gpu| gpu.0).collect::<IdSet>()),
        brief(if record.cpus.is_empty() { &record.planned_cpus } else { &record.cpus }),
        mean(&record.cores, 2, ""),
        mean(&record.queued, 2, ""),
        known(record.busiest.mean().map(percent)),
        known(rank.spent().map(|spent| percent(spent.in_mpi))),
        known(rank.spent().map(|spent| percent(spent.in_cuda))),
        known(record.blocked.mean().map(percent)),
        mean(&record.io_mbs, 1, " MB/s"),
        known(record.memory_mib.peak().map(|peak| Mib(peak as u64))),
        peak_and_request(rank.gpu_peak, record.gpu_mem_mib),
    ]
}

/// The command and the headline, and the tables of GPUs and of ranks.
pub fn tables(run: &RunFigures) -> String {
    let summary = Vec::from_iter([headline(run)].into_iter().chain(ending(run))).join("; ");
    let mut sections = vec![format!("{}\n{}\n", visible(&command(run)), visible(&summary))];
    if !run.gpus.is_empty() {
        let shown = least_busy(&run.gpus, GpuFigures::busy);
        sections.push(table(titles(GPU_TITLES), shown.into_iter().map(gpu_row), run.gpus.len()));
    }
    if !run.ranks.is_empty() {
        let failed = run.failure().map(|rank| rank.record.rank);
        let load = |rank: &RankFigures| {
            if Some(rank.record.rank) == failed { Some(f64::MIN) } else { rank.gpu_busy }
        };
        let has_one_host = run.ranks.iter().all(|rank| rank.host == run.ranks[0].host);
        let row = |rank: &RankFigures| {
            let mut row = rank_row(rank);
            if let Some(pid) = rank.record.pid.filter(|_| !has_one_host) {
                row[0] = format!("{} (pid {pid} on {})", rank.record.rank, rank.host);
            }
            row
        };
        let shown = least_busy(&run.ranks, load);
        sections.push(table(rank_titles(run), shown.into_iter().map(row), run.ranks.len()));
    }
    sections.join("\n")
}

/// As many as a table holds, in their own order. Those whose load is not known are left out first.
fn least_busy<T>(all: &[T], load: impl Fn(&T) -> Option<f64>) -> Vec<&T> {
    let mut places: Vec<usize> = (0..all.len()).collect();
    let load_at = |place: usize| load(&all[place]).unwrap_or(f64::MAX);
    places.sort_by(|&a, &b| load_at(a).total_cmp(&load_at(b)));
    places.truncate(MAX_ROWS);
    places.sort_unstable();
    places.into_iter().map(|place| &all[place]).collect()
}

fn table(head: Vec<String>, body: impl Iterator<Item = Vec<String>>, count: usize) -> String {
    let mut rows = vec![head];
    rows.extend(body.map(|row| row.iter().map(|cell| visible(cell)).collect()));
    if count > MAX_ROWS {
        rows.push(vec![format!("and {} more", count - MAX_ROWS)]);
    }
    columns(&rows)
}
