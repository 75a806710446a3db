//! `gpurun report` and `--report`: what held a run back.

use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::document::{Document, FORMAT};
use super::report_text::{tables, verdict_lines};
use crate::finding::Finding;
use crate::node::{CpuSet, GpuIndex, Uuid};
use crate::report::{GpuFigures, RankFigures, RunReport, RunState, RunThreads};
use crate::sample::{GpuUser, JobRecord, LoaderRecord, ProgramExit, Series, ThreadRecord};
use crate::sys::{file_name, reason};
use crate::units::Mib;

/// A run, judged. Figures are means over the run unless they are called peaks, and a share is
/// from 0 to 1.
#[derive(Serialize)]
pub struct ReportDocument<'a> {
    format: u32,
    /// The scheduler's name for the job, its command, and its number of ranks.
    job: &'a JobRecord,
    /// When it began, in seconds since 1970.
    started: f64,
    /// How long it ran.
    seconds: f64,
    /// Whether every rank was recorded to its end.
    complete: bool,
    /// Whether it has ended, is still running, was watched for a while, or its recording was cut short.
    state: RunState,
    /// That of a rank which failed, or 0 if every rank is known to have succeeded.
    exit_status: Option<u8>,
    /// The id of the first finding.
    verdict: &'static str,
    /// What was found, the most important first.
    findings: &'a [Finding],
    /// What was not measured, and why.
    missing: &'a [String],
    /// The utilisation of all its GPUs.
    utilization_percent: Option<f64>,
    /// The most memory that its own processes had on one GPU.
    job_peak_mib: Option<Mib>,
    /// The GPUs that it was given, or used.
    #[serde(serialize_with = "each_gpu")]
    gpus: &'a [GpuFigures<'a>],
    /// Its ranks, in order.
    #[serde(serialize_with = "each_rank")]
    ranks: &'a RunReport<'a>,
    /// The names of the files that this was made from.
    recordings: Vec<String>,
    #[serde(skip)]
    report: &'a RunReport<'a>,
}

#[derive(Serialize)]
struct ReportedGpu<'a> {
    /// Its node.
    host: &'a str,
    /// Its number there, as in `gpurun topo`.
    index: GpuIndex,
    /// Its UUID.
    uuid: Option<&'a Uuid>,
    /// Its model.
    name: Option<&'a str>,
    /// The ranks that were given it.
    ranks: Vec<u32>,
    /// The percentage of time in which a kernel ran.
    utilization_percent: Option<f64>,
    /// The most memory that was in use at one moment.
    peak_mib: Option<Mib>,
    /// The most that the job's own processes had.
    job_peak_mib: Option<Mib>,
    /// What `--gpu-mem` asked for, for all its ranks together.
    gpu_mem_mib: Option<Mib>,
    /// All its memory.
    total_mib: Option<Mib>,
    /// The power that it drew.
    power_w: Option<f64>,
    /// Its clock.
    clock_mhz: Option<f64>,
    /// The share of time in which its clock was held down.
    throttled_share: Option<f64>,
    /// PCIe traffic to it, in MB/s.
    to_gpu_mbs: Option<f64>,
    /// PCIe traffic from it, in MB/s.
    from_gpu_mbs: Option<f64>,
    /// Who held a context on it.
    processes: &'a [GpuUser],
}

#[derive(Serialize)]
struct ReportedRank<'a> {
    /// Its node.
    host: &'a str,
    /// Its number in the job.
    rank: usize,
    /// Its process, if it was watched with `--pid` or `--job`.
    pid: Option<u32>,
    /// The GPUs that it was given.
    gpus: &'a [GpuIndex],
    /// The GPUs that it was seen on.
    gpus_opened: &'a [GpuIndex],
    /// The CPUs that it was given.
    planned_cpus: &'a CpuSet,
    /// The CPUs that its busiest thread was last bound to.
    cpus: Option<&'a CpuSet>,
    /// How many cores it kept busy.
    cores_used: Option<f64>,
    /// The share of a core that its busiest thread used.
    busiest_thread_share: Option<f64>,
    /// The share of time that this thread spent in MPI.
    in_mpi_share: Option<f64>,
    /// The share of time that this thread spent in CUDA, HIP or Level Zero.
    in_cuda_share: Option<f64>,
    /// How many of its threads were waiting for a core.
    queued_threads: Option<f64>,
    /// The share of time in which a thread waited for storage.
    storage_wait_share: Option<f64>,
    /// What it read and wrote, in MB/s.
    io_mbs: Option<f64>,
    /// The most host memory that it had.
    peak_mib: Option<f64>,
    /// The most memory that it had on one GPU.
    gpu_peak_mib: Option<Mib>,
    /// What `--gpu-mem` asked for.
    gpu_mem_mib: Option<Mib>,
    /// How its program ended, as a shell would say.
    exit_status: Option<u8>,
    /// The workers of its PyTorch DataLoaders, if it runs PyTorch.
    loader: Option<ReportedLoader>,
    /// Its busiest threads, in order.
    threads: Vec<ThreadRecord>,
}

/// A large run's rows are made one at a time, as they are written.
fn each_gpu<S: Serializer>(gpus: &[GpuFigures], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(gpus.iter().map(ReportedGpu::new))
}

fn each_rank<S: Serializer>(report: &RunReport, to: S) -> Result<S::Ok, S::Error> {
    let failure = |error| {
        S::Error::custom(format!("the ranks' threads cannot be gathered: {}", reason(&error)))
    };
    let mut threads = RunThreads::read(report.run).map_err(failure)?;
    let mut rows = to.serialize_seq(Some(report.figures.ranks.len()))?;
    for rank in &report.figures.ranks {
        let own = threads.of_rank(rank.record.rank).map_err(failure)?;
        rows.serialize_element(&ReportedRank::new(rank, own))?;
    }
    rows.end()
}

#[derive(Serialize)]
struct ReportedLoader {
    /// The most workers at one time.
    workers: u32,
    /// How many were seen in all.
    started: u32,
    /// How many cores they kept busy.
    cores_used: Option<f64>,
    /// How many of their threads were waiting for a core.
    queued_threads: Option<f64>,
    /// The share of time in which the trainer waited for them.
    data_wait_share: Option<f64>,
}

impl ReportedLoader {
    fn new(record: &LoaderRecord) -> ReportedLoader {
        ReportedLoader {
            workers: record.most_workers,
            started: record.started,
            cores_used: mean(&record.cores),
            queued_threads: mean(&record.queued),
            data_wait_share: mean(&record.starved),
        }
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn mean(series: &Series) -> Option<f64> {
    series.mean().map(rounded)
}

impl<'a> ReportDocument<'a> {
    pub fn new(report: &'a RunReport) -> ReportDocument<'a> {
        let run = &report.figures;
        ReportDocument {
            format: FORMAT,
            job: run.job,
            started: rounded(run.started),
            seconds: rounded(run.lasted()),
            complete: run.is_complete(),
            state: run.state(),
            exit_status: run.exit().map(ProgramExit::shell_status),
            verdict: report.verdict().id,
            findings: &report.findings,
            missing: &report.gaps,
            utilization_percent: run.busy().map(rounded),
            job_peak_mib: run.job_peak(),
            gpus: &run.gpus,
            ranks: report,
            recordings: report.run.saved.iter().map(|saved| file_name(&saved.path)).collect(),
            report,
        }
    }
}

impl Document for ReportDocument<'_> {
    fn text(&self) -> String {
        format!("{}\n{}\n", tables(&self.report.figures), verdict_lines(self.report).join("\n"))
    }

    fn text_aside(&self) -> String {
        verdict_lines(self.report).iter().map(|line| format!("gpurun: {line}\n")).collect()
    }
}

impl<'a> ReportedGpu<'a> {
    fn new(gpu: &'a GpuFigures) -> ReportedGpu<'a> {
        let record = gpu.record;
        ReportedGpu {
            host: &gpu.recording.host,
            index: record.index,
            uuid: Some(&record.uuid).filter(|uuid| !uuid.0.is_empty()),
            name: record.name.as_deref(),
            ranks: gpu.given.iter().collect(),
            utilization_percent: mean(&record.busy),
            peak_mib: record.peak_mib,
            job_peak_mib: gpu.job_peak(),
            gpu_mem_mib: gpu.asked,
            total_mib: record.total_mib,
            power_w: mean(&record.power_w),
            clock_mhz: mean(&record.clock_mhz),
            throttled_share: mean(&record.throttled),
            to_gpu_mbs: mean(&record.to_gpu_mbs),
            from_gpu_mbs: mean(&record.from_gpu_mbs),
            processes: &record.users,
        }
    }
}

impl<'a> ReportedRank<'a> {
    fn new(rank: &'a RankFigures, threads: Vec<ThreadRecord>) -> ReportedRank<'a> {
        let (record, spent) = (rank.record, rank.spent());
        ReportedRank {
            host: rank.host,
            rank: record.rank,
            pid: record.pid,
            gpus: &record.gpus,
            gpus_opened: &rank.seen_on,
            planned_cpus: &record.planned_cpus,
            cpus: Some(&record.cpus).filter(|cpus| !cpus.is_empty()),
            cores_used: mean(&record.cores),
            busiest_thread_share: mean(&record.busiest),
            in_mpi_share: spent.map(|spent| rounded(spent.in_mpi)),
            in_cuda_share: spent.map(|spent| rounded(spent.in_cuda)),
            queued_threads: mean(&record.queued),
            storage_wait_share: mean(&record.blocked),
            io_mbs: mean(&record.io_mbs),
            peak_mib: record.memory_mib.peak().map(rounded),
            gpu_peak_mib: rank.gpu_peak,
            gpu_mem_mib: record.gpu_mem_mib,
            exit_status: record.exit.map(ProgramExit::shell_status),
            loader: record.loader.as_deref().map(ReportedLoader::new),
            threads,
        }
    }
}
