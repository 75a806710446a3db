//! Why no GPU was busy: what the ranks were doing instead. The first cause that fits is the finding.

use super::figures::Spent;
use super::{BUSY, Gpu, RankFigures, Report, a_few, named, numbers, range};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::sample::Series;
use crate::sys::CpuSet;
use crate::units::{counted, mean, percent};

pub fn explain(report: &Report) -> Option<Finding> {
    let busiest = report.gpus.iter().filter_map(Gpu::busy).reduce(f64::max);
    let mut finding = match busiest {
        // Kernels that read host memory count as busy while they wait for it.
        Some(busy) if busy >= BUSY => transfers(report, 0.7)?,
        _ => crowded(report)
            .or_else(|| input_output(report))
            .or_else(|| transfers(report, 0.3))
            .or_else(|| cpu_bound(report))
            .or_else(|| mpi_wait(report))
            .or_else(|| busiest.map(|_| small_work(report)))?,
    };
    finding.evidence.insert(0, report.utilisation());
    Some(finding)
}

/// The ranks that `holds` is true of, if any.
fn ranks_where<'a>(
    report: &'a Report,
    holds: impl Fn(&RankFigures) -> bool,
) -> Option<Vec<&'a RankFigures<'a>>> {
    Some(report.ranks.iter().filter(|rank| holds(rank)).collect::<Vec<_>>())
        .filter(|ranks| !ranks.is_empty())
}

fn level(series: &Series) -> f64 {
    series.mean().unwrap_or(0.0)
}

/// The share of time that a cause must take to account for most of the time that the rank's GPU was idle.
fn enough(rank: &RankFigures) -> f64 {
    0.6 * (1.0 - rank.gpu_busy.unwrap_or(0.0)).max(1.0 - BUSY / 100.0)
}

fn crowded(report: &Report) -> Option<Finding> {
    // Of the time that it was ready to run.
    let waiting = |rank: &RankFigures| {
        level(&rank.record.queued) / (level(&rank.record.queued) + level(&rank.record.cores))
    };
    let ranks =
        ranks_where(report, |rank| level(&rank.record.queued) >= 0.3 && waiting(rank) >= 0.3)?;
    let here: Vec<_> = ranks.iter().filter(|rank| rank.host == ranks[0].host).collect();
    let demand: f64 =
        here.iter().map(|rank| level(&rank.record.queued) + level(&rank.record.cores)).sum();
    let cpus = CpuSet::union(here.iter().map(|rank| &rank.record.cpus));
    let finding = Warning
        .of("crowded", "ranks competed for cores")
        .seen(format!(
            "{} had no core for {} of the time that they were ready to run",
            named(&numbers(&ranks)),
            range(ranks.iter().map(|rank| waiting(rank)))
        ))
        .seen(format!(
            "on {} they wanted {demand:.1} CPUs, and could use CPUs {cpus}",
            ranks[0].host
        ));
    let moved = ranks.iter().find(|rank| {
        !rank.record.planned_cpus.is_empty()
            && !rank.record.cpus.is_subset(&rank.record.planned_cpus)
    });
    Some(match moved {
        Some(RankFigures { record, .. }) => finding
            .seen(format!(
                "rank {} was given CPUs {}, and moved to {}",
                record.rank, record.planned_cpus, record.cpus
            ))
            .fix("turn off the program's or its script's own binding"),
        None if demand > cpus.len() as f64 * 1.1 => {
            finding.fix("use fewer ranks or threads (OMP_NUM_THREADS), or more cores a rank (-c)")
        }
        None => {
            finding.fix("other work has those CPUs; see top, and give each job its own with -c")
        }
    })
}

fn input_output(report: &Report) -> Option<Finding> {
    // Some network file systems wait in a way that the kernel does not mark.
    let is_streaming =
        |rank: &RankFigures| level(&rank.record.io_mbs) >= 20.0 && rank.working() < enough(rank);
    let ranks =
        ranks_where(report, |rank| level(&rank.record.blocked) >= 0.3 || is_streaming(rank))?;
    let blocked = range(ranks.iter().map(|rank| level(&rank.record.blocked)));
    let traffic: f64 = ranks.iter().map(|rank| level(&rank.record.io_mbs)).sum();
    Some(
        Warning
            .of("io", "the job waited for I/O")
            .seen(format!("{} moved {traffic:.1} MB/s, and waited for storage {blocked} of the time", named(&numbers(&ranks))))
            .fix("copy the input to a disk of the node, read ahead in other threads, or write less often"),
    )
}

fn transfers(report: &Report, share_of_link: f64) -> Option<Finding> {
    let evidence = |gpu: &Gpu| {
        let (traffic, link) = gpu
            .traffic()
            .zip(gpu.record.link_mbs)
            .filter(|(traffic, link)| *traffic >= link * share_of_link)?;
        let (to, from) =
            (level(&gpu.record.to_gpu_mbs) / 1e3, level(&gpu.record.from_gpu_mbs) / 1e3);
        Some(format!(
            "{to:.1} GB/s went to {} and {from:.1} GB/s back, {} of what its link carries",
            gpu.name,
            percent(traffic / link)
        ))
    };
    let evidence = a_few(report.gpus.iter().filter_map(evidence).collect());
    let finding = Warning.of("transfers", "copies between host and GPU dominate");
    (!evidence.is_empty()).then(|| Finding {
        evidence,
        ..finding.fix(
            "keep data on the GPU between steps, pin host memory, and overlap copies with kernels",
        )
    })
}

fn cpu_bound(report: &Report) -> Option<Finding> {
    let ranks = ranks_where(report, |rank| rank.working() >= enough(rank))?;
    let top = ranks.iter().max_by(|a, b| a.working().total_cmp(&b.working()))?;
    let (record, cores) = (top.record, level(&top.record.cores));
    let finding = match cores < level(&record.busiest) + 0.5 {
        true => Warning.of("one-thread", "one CPU thread is the limit").fix(
            "profile that thread, and spread its work over threads, or over more ranks a GPU with --mps; a faster GPU will not help",
        ),
        false => Warning
            .of("cpu-bound", "the CPU is the limit")
            .fix("give each rank more cores (-c) and threads, or move more of the work to the GPU"),
    };
    let thread = record
        .threads
        .first()
        .map_or("a thread".into(), |thread| format!("thread {} ({})", thread.name, thread.id));
    let mut finding = finding.seen(format!(
        "{thread} of rank {} worked {} of the time; the rank used {cores:.1} of its {}",
        record.rank,
        percent(top.working()),
        counted(record.cpus.len(), "CPU")
    ));
    if ranks.len() > 1 {
        finding = finding.seen(format!("{} are alike in that", named(&numbers(&ranks))));
    }
    finding.evidence.extend(polling(report, |spent| spent.in_mpi, "MPI"));
    if top.spent().is_none() {
        finding = finding.seen(
            "some of that may be polling in MPI or CUDA, which could not be told from work here",
        );
    }
    Some(finding)
}

/// A line on the ranks that spent much of their time in a library.
fn polling(report: &Report, share: fn(Spent) -> f64, library: &str) -> Option<String> {
    let time = |rank: &RankFigures| rank.spent().map_or(0.0, share);
    let ranks = ranks_where(report, |rank| {
        time(rank) >= enough(rank).min(0.5) && rank.working() < enough(rank)
    })?;
    let shares = range(ranks.iter().map(|rank| time(rank)));
    Some(format!(
        "{} spent {shares} of the time inside {library}, which is waiting and not work",
        named(&numbers(&ranks))
    ))
}

fn mpi_wait(report: &Report) -> Option<Finding> {
    let typical = |share: fn(Spent) -> f64| {
        mean(report.ranks.iter().filter_map(RankFigures::spent).map(share))
    };
    let evidence = polling(report, |spent| spent.in_mpi, "MPI")
        .filter(|_| typical(|spent| spent.in_mpi) > typical(|spent| spent.in_cuda))?;
    let fix = "look for a rank that is late, send fewer and larger messages, or use fewer ranks";
    Some(Warning.of("mpi-wait", "ranks waited for each other in MPI").seen(evidence).fix(fix))
}

fn small_work(report: &Report) -> Finding {
    let working = range(report.ranks.iter().map(RankFigures::working));
    let mut finding = Warning
        .of("small-work", "the GPU gets work too small or too seldom")
        .seen(format!("the CPU is not the limit: the ranks' busiest threads worked {working} of the time"))
        .fix("use larger batches or fewer, larger kernels, or more ranks a GPU with --mps; gpurun tune --with-cpu shows whether the GPU helps at all");
    finding.evidence.extend(polling(report, |spent| spent.in_cuda, "CUDA"));
    finding
}
