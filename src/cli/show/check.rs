//! `gpurun check` and `--check`: the results of the compute test.

use serde::Serialize;

use super::document::{Document, FORMAT};
use super::text::{brief, columns, known, titles};
use crate::check::{Record, Review};
use crate::node::{CpuSet, GpuIndex, Uuid};
use crate::units::counted;

/// The tests of a job, or of one of its nodes.
#[derive(Serialize)]
pub struct CheckDocument<'a> {
    format: u32,
    /// Whether every test passed.
    ok: bool,
    /// One for each GPU of each rank, in the order of the ranks.
    ranks: Vec<CheckedRank<'a>>,
    /// The tests that failed, for people.
    failures: &'a [String],
    /// Signs of trouble in GPUs that computed correctly.
    warnings: &'a [String],
    #[serde(skip)]
    review: &'a Review<'a>,
}

#[derive(Serialize)]
struct CheckedRank<'a> {
    /// Its node.
    host: &'a str,
    /// Its number in the job.
    rank: usize,
    /// Its CPUs.
    cpus: &'a CpuSet,
    /// The index of the GPU that it tested, if it has one.
    gpu: Option<GpuIndex>,
    /// That GPU's UUID.
    uuid: Option<&'a Uuid>,
    /// Whether the test passed.
    ok: bool,
    /// What went wrong.
    error: Option<String>,
    /// The kernel's time.
    kernel_ms: Option<f64>,
    /// Bandwidth from pinned host memory, in GB/s.
    to_device_gbs: Option<f64>,
    /// Bandwidth to pinned host memory, in GB/s.
    to_host_gbs: Option<f64>,
}

impl<'a> CheckDocument<'a> {
    pub fn new(records: &'a [Record], review: &'a Review) -> CheckDocument<'a> {
        let mut ranks: Vec<CheckedRank> = records.iter().map(CheckedRank::new).collect();
        ranks.sort_by_key(|checked| checked.rank);
        CheckDocument {
            format: FORMAT,
            ok: review.failures.is_empty(),
            ranks,
            failures: &review.failures,
            warnings: &review.flags,
            review,
        }
    }
}

/// It has no `warnings()`, because the command prints its warnings under `--json` too.
impl Document for CheckDocument<'_> {
    const IS_ONE_LINE: bool = true;

    fn text(&self) -> String {
        let head = ["Host", "GPU", "Ranks", "CPUs", "Kernel time", "To GPU", "From GPU", "Result"];
        let mut rows = vec![titles(head)];
        for tested in &self.review.gpus {
            let result = match tested.records.iter().filter(|one| one.outcome.is_err()).count() {
                0 => "ok".into(),
                failed => format!("FAILED in {}", counted(failed, "rank")),
            };
            rows.push(vec![
                tested.host.into(),
                known(tested.gpu.map(|gpu| gpu.index)),
                brief(&tested.records.iter().map(|record| record.rank).collect()),
                brief(&CpuSet::union(tested.records.iter().map(|record| &record.cpus))),
                known(tested.best.map(|best| format!("{:.3} ms", best.kernel_ms))),
                known(tested.best.map(|best| format!("{:.1} GB/s", best.to_device_gbs))),
                known(tested.best.map(|best| format!("{:.1} GB/s", best.to_host_gbs))),
                result,
            ]);
        }
        columns(&rows)
    }
}

impl CheckedRank<'_> {
    fn new(record: &Record) -> CheckedRank<'_> {
        let (gpu, measured) = (record.gpu.as_ref(), record.outcome.as_ref().ok());
        CheckedRank {
            host: &record.host,
            rank: record.rank,
            cpus: &record.cpus,
            gpu: gpu.map(|gpu| gpu.index),
            uuid: gpu.and_then(|gpu| gpu.uuid.as_ref()),
            ok: measured.is_some(),
            error: record.outcome.as_ref().err().map(ToString::to_string),
            kernel_ms: measured.map(|measured| measured.kernel_ms),
            to_device_gbs: measured.map(|measured| measured.to_device_gbs),
            to_host_gbs: measured.map(|measured| measured.to_host_gbs),
        }
    }
}
