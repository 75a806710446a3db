//! What a report lacks, so that nobody takes an unmeasured figure for a good one.

use super::{Gpu, Report, SHORTEST, a_few, named};
use crate::sys::IdSet;
use crate::units::elapsed;

/// A figure's name, and whether a GPU has it.
type Figure = (&'static str, fn(&Gpu) -> bool);

const FIGURES: [Figure; 7] = [
    ("utilisation", |gpu| gpu.busy().is_some()),
    ("memory", |gpu| gpu.record.peak_mib.is_some()),
    ("power", |gpu| gpu.record.power_w.mean().is_some()),
    ("clocks", |gpu| gpu.record.clock_mhz.mean().is_some()),
    ("throttle reasons", |gpu| gpu.record.throttled.mean().is_some()),
    ("PCIe traffic", |gpu| gpu.traffic().and(gpu.record.link_mbs).is_some()),
    ("which processes are the job's", |gpu| gpu.lists_ranks()),
];

pub fn of(report: &Report) -> Vec<String> {
    let recordings = || report.run.parts.iter().map(|part| &part.recording);
    let mut gaps = a_few(report.run.unreadable.clone());
    let present: IdSet = report.ranks.iter().map(|rank| rank.record.rank).collect();
    let absent: IdSet =
        (0..report.job.ranks.min(1 << 24) as u32).filter(|&rank| !present.contains(rank)).collect();
    if !absent.is_empty() {
        gaps.push(format!("there is no recording of {}; if nodes have folders of their own, name them all to gpurun report", named(&absent)));
    }
    let cut = recordings().filter(|recording| !recording.finished);
    gaps.extend(a_few(
        cut.map(|cut| {
            format!(
                "the recording of {} stops at {}, before its ranks' end",
                cut.host,
                elapsed(cut.seconds)
            )
        })
        .collect(),
    ));
    let faults = recordings().filter_map(|recording| {
        Some(format!(
            "the driver of {} failed: {}",
            recording.host,
            recording.driver_fault.as_ref()?
        ))
    });
    gaps.extend(a_few(faults.collect()));
    if report.seconds < SHORTEST {
        return gaps;
    }

    let lacking = |gpu: &Gpu| {
        let names: Vec<&str> =
            FIGURES.iter().filter(|(_, has)| !has(gpu)).map(|(name, _)| *name).collect();
        (!names.is_empty() && gpu.recording.driver_fault.is_none())
            .then(|| format!("for {} the driver does not give {}", gpu.name, names.join(", ")))
    };
    gaps.extend(a_few(report.gpus.iter().filter_map(lacking).collect()));
    let measured = || {
        report.ranks.iter().map(|rank| rank.record).filter(|record| record.cores.mean().is_some())
    };
    for (figure, is_known) in [
        (
            "the time spent waiting for a core",
            measured().any(|record| record.queued.mean().is_some()),
        ),
        ("I/O", measured().any(|record| record.io_mbs.mean().is_some())),
    ] {
        gaps.extend((!is_known).then(|| format!("the kernel does not show {figure}")));
    }
    gaps
}
