//! The timelines that a page draws. A run keeps only summaries, so these are read again.

use std::cell::RefCell;
use std::rc::Rc;

use super::chart::{Ceiling, Curve, Timeline};
use super::scale::Quantity;
use crate::report::{GpuFigures, RankFigures, RecordedRun};
use crate::sample::{GpuRecord, RankRecord, Recording, Series};

/// Reads a run's recordings whole, and holds one at a time. What cannot be read is empty.
pub struct WholeRecordings<'a> {
    run: &'a RecordedRun,
    /// The one that was last asked for, with its place in the run.
    latest: RefCell<Option<(usize, Rc<Recording>)>>,
}

impl<'a> WholeRecordings<'a> {
    pub fn of(run: &'a RecordedRun) -> WholeRecordings<'a> {
        WholeRecordings { run, latest: RefCell::new(None) }
    }

    /// The first recording whose summary `is_wanted`.
    pub fn find(&self, is_wanted: impl Fn(&Recording) -> bool) -> Rc<Recording> {
        let Some(place) = self.run.recordings().position(is_wanted) else { return Rc::default() };
        let mut latest = self.latest.borrow_mut();
        latest.take_if(|(known, _)| *known != place);
        let read = || (place, Rc::new(self.run.saved[place].whole().unwrap_or_default()));
        latest.get_or_insert_with(read).1.clone()
    }

    pub fn gpu(&self, gpu: &GpuFigures) -> GpuRecord {
        let whole = self.find(|summary| std::ptr::eq(summary, gpu.recording));
        whole.gpus.iter().find(|it| it.index == gpu.record.index).cloned().unwrap_or_default()
    }

    pub fn rank(&self, rank: &RankFigures) -> RankRecord {
        let is_it = |record: &&RankRecord| record.rank == rank.record.rank;
        let whole =
            self.find(|it| it.host == rank.host && it.ranks.iter().any(|record| is_it(&record)));
        whole.ranks.iter().find(is_it).cloned().unwrap_or_default()
    }
}

/// One figure that each GPU or each rank has over time.
pub struct Measure<R> {
    pub title: &'static str,
    pub quantity: Quantity,
    pub series: fn(&R) -> &Series,
    /// The most that it can be.
    pub ceiling: fn(&R) -> Option<Ceiling>,
}

impl<R> Measure<R> {
    const fn new(title: &'static str, quantity: Quantity, series: fn(&R) -> &Series) -> Measure<R> {
        Measure { title, quantity, series, ceiling: |_| None }
    }

    pub fn curve(&self, label: impl Into<String>, colour: usize, record: &R) -> Curve {
        Curve { label: label.into(), colour, series: (self.series)(record).clone() }
    }

    /// A chart of some curves, under the highest ceiling of `records`.
    pub fn timeline(&self, curves: Vec<Curve>, records: &[R]) -> Timeline {
        let ceilings = records.iter().filter_map(self.ceiling);
        let ceiling = ceilings.max_by(|a, b| a.value.total_cmp(&b.value));
        Timeline { title: self.title.into(), quantity: self.quantity, curves, ceiling }
    }
}

fn link(gpu: &GpuRecord) -> Option<Ceiling> {
    Some(Ceiling { name: "The link's limit", value: gpu.link_mbs? })
}

pub const BUSY: Measure<GpuRecord> = Measure::new("GPU busy", Quantity::Percent, |gpu| &gpu.busy);
pub const GPU_MEMORY: Measure<GpuRecord> = Measure {
    ceiling: |gpu| Some(Ceiling { name: "Capacity", value: gpu.total_mib?.0 as f64 }),
    ..Measure::new("GPU memory in use, by anyone", Quantity::Mebibytes, |gpu| &gpu.memory_mib)
};
pub const POWER: Measure<GpuRecord> = Measure {
    ceiling: |gpu| Some(Ceiling { name: "Power limit", value: gpu.power_limit_w? }),
    ..Measure::new("GPU power", Quantity::Watts, |gpu| &gpu.power_w)
};
pub const CLOCK: Measure<GpuRecord> = Measure {
    ceiling: |gpu| Some(Ceiling { name: "Maximum", value: gpu.max_clock_mhz? }),
    ..Measure::new("GPU clock", Quantity::Megahertz, |gpu| &gpu.clock_mhz)
};
pub const THROTTLED: Measure<GpuRecord> =
    Measure::new("Time throttled", Quantity::Share, |gpu| &gpu.throttled);
pub const TO_GPU: Measure<GpuRecord> = Measure {
    ceiling: link,
    ..Measure::new("PCIe to the GPU", Quantity::MegabytesPerSecond, |gpu| &gpu.to_gpu_mbs)
};
pub const FROM_GPU: Measure<GpuRecord> = Measure {
    ceiling: link,
    ..Measure::new("PCIe from the GPU", Quantity::MegabytesPerSecond, |gpu| &gpu.from_gpu_mbs)
};

pub const CORES: Measure<RankRecord> = Measure {
    ceiling: |rank| {
        let count = rank.cpus.len();
        (count > 0).then_some(Ceiling { name: "CPUs allowed", value: count as f64 })
    },
    ..Measure::new("Cores used", Quantity::Count, |rank| &rank.cores)
};
pub const BUSIEST: Measure<RankRecord> =
    Measure::new("Busiest thread on a core", Quantity::Share, |rank| &rank.busiest);
pub const QUEUED: Measure<RankRecord> =
    Measure::new("Threads waiting for a core", Quantity::Count, |rank| &rank.queued);
pub const BLOCKED: Measure<RankRecord> =
    Measure::new("Time waiting for storage", Quantity::Share, |rank| &rank.blocked);
pub const IO: Measure<RankRecord> =
    Measure::new("Reading and writing", Quantity::MegabytesPerSecond, |rank| &rank.io_mbs);
pub const HOST_MEMORY: Measure<RankRecord> =
    Measure::new("Host memory", Quantity::Mebibytes, |rank| &rank.memory_mib);
