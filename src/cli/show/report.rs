//! A report as a few lines, as tables and as JSON.

use serde_json::{Value, json};

use super::text::{brief, columns, known, titles};
use crate::fault::visible;
use crate::report::{Gpu, RankFigures, Report};
use crate::sample::Series;
use crate::sys::IdSet;
use crate::units::{Mib, counted, elapsed, percent};

/// More ranks than this are left to the page and the JSON.
const MAX_ROWS: usize = 16;

/// The findings, the first of which is the verdict, and what was not measured.
pub fn verdict(report: &Report) -> String {
    let mut lines = Vec::new();
    for (i, finding) in report.findings.iter().enumerate() {
        lines.push(format!("{} {}", if i == 0 { "verdict:" } else { "also:   " }, finding.title));
        lines.extend(finding.evidence.iter().map(|line| format!("   seen: {line}")));
        lines.extend(finding.fix.iter().map(|fix| format!("    try: {fix}")));
    }
    lines.extend(report.gaps.iter().map(|gap| format!("missing: {gap}")));
    lines.iter().map(|line| visible(line) + "\n").collect()
}

/// `40 ranks on 2 GPUs for 2 min 20 s`.
pub fn headline(report: &Report) -> String {
    let id = report.job.id.as_ref().map_or(String::new(), |id| format!(", Slurm job {id}"));
    format!(
        "{} on {} for {}{id}",
        counted(report.ranks.len(), "rank"),
        counted(report.gpus.len(), "GPU"),
        elapsed(report.seconds)
    )
}

fn mean(series: &Series, digits: usize, unit: &str) -> String {
    known(series.mean().map(|value| format!("{value:.digits$}{unit}")))
}

pub const GPU_TITLES: [&str; 9] =
    ["GPU", "Ranks", "Busy", "Peak memory", "Power", "Clock", "Throttled", "To GPU", "From GPU"];

pub fn gpu_row(gpu: &Gpu) -> Vec<String> {
    let record = gpu.record;
    vec![
        gpu.name.trim_start_matches("GPU ").into(),
        brief(&gpu.given),
        known(gpu.busy().map(|busy| percent(busy / 100.0))),
        known(record.peak_mib),
        mean(&record.power_w, 0, " W"),
        mean(&record.clock_mhz, 0, " MHz"),
        known(record.throttled.mean().map(percent)),
        mean(&record.to_gpu_mbs, 0, " MB/s"),
        mean(&record.from_gpu_mbs, 0, " MB/s"),
    ]
}

pub const RANK_TITLES: [&str; 11] = [
    "Rank",
    "GPU",
    "CPUs",
    "Cores used",
    "Busiest thread",
    "In MPI",
    "In CUDA",
    "No core",
    "Storage wait",
    "I/O",
    "Memory",
];

pub fn rank_row(rank: &RankFigures) -> Vec<String> {
    let record = rank.record;
    vec![
        record.rank.to_string(),
        brief(&record.gpus.iter().map(|gpu| gpu.0).collect::<IdSet>()),
        brief(if record.cpus.is_empty() { &record.planned_cpus } else { &record.cpus }),
        mean(&record.cores, 2, ""),
        known(record.busiest.mean().map(percent)),
        known(rank.spent().map(|spent| percent(spent.in_mpi))),
        known(rank.spent().map(|spent| percent(spent.in_cuda))),
        known(record.queued.mean().map(percent)),
        known(record.blocked.mean().map(percent)),
        mean(&record.io_mbs, 1, " MB/s"),
        known(record.memory_mib.peak().map(|peak| Mib(peak as u64))),
    ]
}

pub fn tables(report: &Report) -> String {
    let table = |head: Vec<String>, mut rows: Vec<Vec<String>>| {
        let more = rows.split_off(MAX_ROWS.min(rows.len())).len();
        rows.iter_mut().flatten().for_each(|cell| *cell = visible(cell));
        rows.insert(0, head);
        rows.extend((more > 0).then(|| vec![format!("and {more} more")]));
        if rows.len() > 1 { format!("\n{}", columns(&rows)) } else { String::new() }
    };
    format!(
        "{}\n{}\n{}{}",
        visible(&command(report)),
        visible(&headline(report)),
        table(titles(GPU_TITLES), report.gpus.iter().map(gpu_row).collect()),
        table(titles(RANK_TITLES), report.ranks.iter().map(rank_row).collect())
    )
}

pub fn command(report: &Report) -> String {
    report.job.command.iter().map(crate::sys::command::quote).collect::<Vec<_>>().join(" ")
}

fn rounded(value: impl Into<Option<f64>>) -> Option<f64> {
    value.into().map(|value| (value * 1e3).round() / 1e3)
}

pub fn json(report: &Report) -> Value {
    let mean = |series: &Series| rounded(series.mean());
    let gpu = |gpu: &Gpu| {
        let record = gpu.record;
        json!({
            "host": gpu.recording.host, "index": record.index, "uuid": record.uuid, "name": record.name,
            "ranks": Vec::from_iter(gpu.given.iter()), "utilization_percent": mean(&record.busy),
            "peak_mib": record.peak_mib, "total_mib": record.total_mib, "power_w": mean(&record.power_w),
            "clock_mhz": mean(&record.clock_mhz), "throttled_share": mean(&record.throttled),
            "to_gpu_mbs": mean(&record.to_gpu_mbs), "from_gpu_mbs": mean(&record.from_gpu_mbs), "processes": record.users,
        })
    };
    let rank = |rank: &RankFigures| {
        let (record, spent) = (rank.record, rank.spent());
        json!({
            "host": rank.host, "rank": record.rank, "gpus": record.gpus, "gpus_opened": rank.seen_on,
            "planned_cpus": record.planned_cpus, "cpus": (!record.cpus.is_empty()).then_some(&record.cpus),
            "cores_used": mean(&record.cores), "busiest_thread_share": mean(&record.busiest),
            "in_mpi_share": rounded(spent.map(|spent| spent.in_mpi)), "in_cuda_share": rounded(spent.map(|spent| spent.in_cuda)),
            "queued_threads": mean(&record.queued), "storage_wait_share": mean(&record.blocked),
            "io_mbs": mean(&record.io_mbs), "peak_mib": rounded(record.memory_mib.peak()), "threads": record.threads,
        })
    };
    json!({
        "format": 1,
        "job": report.job,
        "started": rounded(report.started),
        "seconds": rounded(report.seconds),
        "complete": report.is_complete(),
        "verdict": report.findings[0].id,
        "findings": report.findings,
        "missing": report.gaps,
        "utilization_percent": rounded(report.busy()),
        "gpus": report.gpus.iter().map(gpu).collect::<Vec<_>>(),
        "ranks": report.ranks.iter().map(rank).collect::<Vec<_>>(),
        "recordings": report.run.parts.iter().map(|part| crate::sys::file_name(&part.path)).collect::<Vec<_>>(),
    })
}
