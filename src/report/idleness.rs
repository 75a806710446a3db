//! Why no GPU was busy: what the ranks were doing instead. The first cause that fits is the finding.

use super::figures::{BUSY, RankFigures, RunFigures, Spent, level};
use super::gpu_side::for_each_gpu;
use super::phrases::{cores, names_of, range, utilisation};
use super::{loader, standstill};
use crate::finding::Finding;
use crate::finding::Severity::Warning;
use crate::sample::RankRecord;
use crate::sys::CpuSet;
use crate::units::{counted, listed, mean, percent};

/// The id of the finding on ranks that waited for cores.
pub const CROWDED: &str = "crowded";

pub fn explain(run: &RunFigures) -> Option<Finding> {
    let busiest = run.loads().map(|load| load.busy).reduce(f64::max);
    let mut finding = if let Some(finding) =
        standstill::stopped(run).or_else(|| loader::too_slow(run))
    {
        finding
    } else if busiest.is_some_and(|busy| busy >= BUSY) {
        // Kernels that read host memory count as busy while they wait for it.
        transfers(run, 0.7)?
    } else {
        // Workers would hide a wait for storage, but not the time that copies take.
        let without_workers = loader::missing(run);
        let mut finding = crowded(run)
            .or_else(|| input_output(run).map(|finding| without_workers.clone().unwrap_or(finding)))
            .or_else(|| transfers(run, 0.3))
            .or_else(|| standstill::stalled(run))
            .or(without_workers)
            .or_else(|| cpu_bound(run))
            .or_else(|| mpi_wait(run))
            .or_else(|| small_work(run))?;
        finding.evidence.extend(loader::not_to_blame(run));
        finding
    };
    finding.evidence.insert(0, utilisation(run));
    Some(finding)
}

/// The ranks that `holds` is true of, if any.
fn ranks_where<'a>(
    run: &'a RunFigures,
    holds: impl Fn(&RankFigures) -> bool,
) -> Option<Vec<&'a RankFigures<'a>>> {
    let ranks: Vec<_> = run.ranks.iter().filter(|rank| holds(rank)).collect();
    if ranks.is_empty() { None } else { Some(ranks) }
}

/// The cores that a rank would have used if it had never had to wait for one.
fn cores_needed(rank: &RankFigures) -> f64 {
    level(&rank.record.queued) + level(&rank.record.cores)
}

fn crowded(run: &RunFigures) -> Option<Finding> {
    let waiting = |rank: &RankFigures| level(&rank.record.queued) / cores_needed(rank);
    let ranks = ranks_where(run, |rank| level(&rank.record.queued) >= 0.3 && waiting(rank) >= 0.3)?;
    let shares = range(ranks.iter().map(|rank| waiting(rank)));
    let they_were = if ranks.len() == 1 { "it was" } else { "they were" };
    let waited = format!(
        "{} waited for a core for {shares} of the time that {they_were} ready to run",
        names_of(&ranks)
    );

    // The first host stands for all.
    let host = ranks[0].host;
    let here: Vec<&RankFigures> = ranks.iter().copied().filter(|rank| rank.host == host).collect();
    let needed: f64 = here.iter().map(|rank| cores_needed(rank)).sum();
    let cpus = CpuSet::union(here.iter().map(|rank| &rank.record.cpus));
    let has_too_few = needed > cpus.len() as f64 * 1.1;
    let is_only_host = run.ranks.iter().all(|rank| rank.host == host);
    let bound = format!(
        "{}{} needed {} {} {} bound to {} ({})",
        names_of(&here),
        if is_only_host { String::new() } else { format!(" on {host}") },
        cores(needed),
        if has_too_few { "but" } else { "and" },
        if here.len() == 1 { "was" } else { "were" },
        cpus.len(),
        listed("CPU", &cpus),
    );

    let title =
        if run.ranks.len() == 1 { "the rank waited for cores" } else { "ranks competed for cores" };
    let finding = Warning.of(CROWDED, title).seen(waited).seen(bound);
    if let Some(moved) = ranks.iter().find_map(|rank| left_its_cpus(rank.record)) {
        return Some(finding.seen(moved).fix("turn off the program's or its script's own binding"));
    }
    Some(finding.fix(if !has_too_few {
        "other work runs on those CPUs; find it with top, and give each job its own cores with -c"
    } else if ranks.iter().any(|rank| loader::keeps_up(rank)) {
        "use fewer threads (OMP_NUM_THREADS) or a lower num_workers, or more cores per rank (-c)"
    } else if here.len() == 1 {
        "use fewer threads (OMP_NUM_THREADS), or more cores per rank (-c)"
    } else {
        "use fewer ranks or threads (OMP_NUM_THREADS), or more cores per rank (-c)"
    }))
}

/// A line on a rank that ran outside the CPUs that it was given.
fn left_its_cpus(rank: &RankRecord) -> Option<String> {
    if rank.planned_cpus.is_empty() || rank.cpus.is_subset(&rank.planned_cpus) {
        return None;
    }
    let (given, used) = (listed("CPU", &rank.planned_cpus), listed("CPU", &rank.cpus));
    Some(format!("rank {} was given {given}, and moved to {used}", rank.rank))
}

fn input_output(run: &RunFigures) -> Option<Finding> {
    // Some network file systems wait in a way that the kernel does not mark.
    let is_streaming =
        |rank: &RankFigures| level(&rank.record.io_mbs) >= 20.0 && rank.working() < rank.enough();
    let waits = |rank: &RankFigures| match &rank.record.loader {
        // Workers that keep up may read as much and wait as long as they like.
        Some(workers) if loader::keeps_up(rank) => {
            level(&rank.record.blocked) - level(&workers.blocked) >= 0.3
        }
        _ => level(&rank.record.blocked) >= 0.3 || is_streaming(rank),
    };
    let ranks = ranks_where(run, waits)?;
    let blocked = range(ranks.iter().map(|rank| level(&rank.record.blocked)));
    let traffic: f64 = ranks.iter().map(|rank| level(&rank.record.io_mbs)).sum();
    let evidence = format!(
        "{} read and wrote {traffic:.1} MB/s, and waited for storage {blocked} of the time",
        names_of(&ranks)
    );
    let fix = "copy the input to a local disk, read ahead in other threads, or write less often";
    Some(Warning.of("io", "the job waited for I/O").seen(evidence).fix(fix))
}

fn transfers(run: &RunFigures, share_of_link: f64) -> Option<Finding> {
    let finding = Warning.of("transfers", "copies between host and GPU dominate").fix(
        "keep data on the GPU between steps, pin host memory, and overlap copies with kernels",
    );
    for_each_gpu(run, finding, |gpu| {
        let (traffic, link) = gpu.traffic().zip(gpu.record.link_mbs)?;
        if traffic < link * share_of_link {
            return None;
        }
        let to = level(&gpu.record.to_gpu_mbs) / 1e3;
        let from = level(&gpu.record.from_gpu_mbs) / 1e3;
        Some(format!(
            "{to:.1} GB/s went to {} and {from:.1} GB/s back, {} of what its PCIe link can carry",
            gpu.name(),
            percent(traffic / link)
        ))
    })
}

fn cpu_bound(run: &RunFigures) -> Option<Finding> {
    // A rank without a GPU is there to compute on its cores.
    let ranks =
        ranks_where(run, |rank| !rank.record.gpus.is_empty() && rank.working() >= rank.enough())?;
    let top = ranks.iter().max_by(|a, b| a.working().total_cmp(&b.working()))?;
    let (record, cores) = (top.record, level(&top.record.cores));
    let by_workers = record.loader.as_ref().map_or(0.0, |loader| level(&loader.cores));
    let has_one_busy_thread = cores - by_workers < level(&record.busiest) + 0.5;
    let finding = if has_one_busy_thread && loader::keeps_up(top) {
        Warning.of("one-thread", "one CPU thread is the limit").fix(
            "profile the training loop with torch.profiler, move its work on samples into the dataset, \
             and give the GPU more per step, with larger batches or torch.compile",
        )
    } else if has_one_busy_thread {
        Warning.of("one-thread", "one CPU thread is the limit").fix(format!(
            "profile that thread, and spread its work over more threads, \
             or over {}; a faster GPU will not help",
            more_ranks(run)
        ))
    } else {
        Warning
            .of("cpu-bound", "the CPU is the limit")
            .fix("give each rank more cores (-c) and threads, or move more of the work to the GPU")
    };
    let thread = match &record.busiest_thread {
        Some((id, name)) => format!("thread {name} ({id})"),
        None => "a thread".into(),
    };
    let mut finding = finding.seen(format!(
        "{thread} of rank {} worked {} of the time; the rank used {cores:.1} of its {}",
        record.rank,
        percent(top.working()),
        counted(record.cpus.len(), "CPU")
    ));
    if ranks.len() > 1 {
        finding = finding.seen(format!("{} are limited in the same way", names_of(&ranks)));
    }
    finding.evidence.extend(polling(run, |spent| spent.in_mpi, "MPI"));
    if top.spent().is_none() {
        finding = finding.seen(format!(
            "some of that time may be polling in MPI or {}, which could not be told from work here",
            run.vendor().runtime()
        ));
    }
    Some(finding)
}

/// A line on the ranks that spent much of their time in a library.
fn polling(run: &RunFigures, share: fn(Spent) -> f64, library: &str) -> Option<String> {
    let time = |rank: &RankFigures| rank.spent().map_or(0.0, share);
    let ranks = ranks_where(run, |rank| {
        time(rank) >= rank.enough().min(0.5) && rank.working() < rank.enough()
    })?;
    let shares = range(ranks.iter().map(|rank| time(rank)));
    Some(format!(
        "{} spent {shares} of the time inside {library}, which is waiting and not work",
        names_of(&ranks)
    ))
}

fn mpi_wait(run: &RunFigures) -> Option<Finding> {
    let typical =
        |share: fn(Spent) -> f64| mean(run.ranks.iter().filter_map(RankFigures::spent).map(share));
    if typical(|spent| spent.in_mpi) <= typical(|spent| spent.in_cuda) {
        return None;
    }
    let evidence = polling(run, |spent| spent.in_mpi, "MPI")?;
    let fewer_ranks = if run.ranks.len() > 1 { ", or use fewer ranks" } else { "" };
    let fix = format!("look for a rank that is late, send fewer and larger messages{fewer_ranks}");
    Some(Warning.of("mpi-wait", "ranks waited for each other in MPI").seen(evidence).fix(fix))
}

/// What is left when no other cause fits, provided that the GPU is known to have been idle.
fn small_work(run: &RunFigures) -> Option<Finding> {
    run.busy()?;
    let working = range(run.ranks.iter().map(RankFigures::working));
    let thread =
        if run.ranks.len() == 1 { "the busiest thread" } else { "each rank's busiest thread" };
    let mut finding = Warning
        .of("small-work", "the GPU gets too little work at a time, or gets it too seldom")
        .seen(format!("the CPU is not the limit: {thread} worked {working} of the time"))
        .fix(format!(
            "use larger batches, fewer and larger kernels, or {}; \
             gpurun tune --with-cpu shows whether the GPU helps at all",
            more_ranks(run)
        ));
    finding.evidence.extend(polling(run, |spent| spent.in_cuda, run.vendor().runtime()));
    Some(finding)
}

fn more_ranks(run: &RunFigures) -> &'static str {
    if run.vendor().is_nvidia() { "more ranks per GPU with --mps" } else { "more ranks per GPU" }
}
