//! What a report lacks, so that nobody takes an unmeasured figure for a good one.

use super::figures::{GpuFigures, RunFigures, RunState, SHORTEST};
use super::phrases::{a_few, named};
use super::saved::UnreadableRecording;
use crate::sample::{Owner, Recording};
use crate::sys::IdSet;
use crate::units::elapsed;

/// A recording may claim any number of ranks. No more than this many are looked for.
const MAX_RANKS: usize = 1 << 24;

pub fn of(run: &RunFigures, unreadable: &[UnreadableRecording]) -> Vec<String> {
    let recordings = || run.recordings.iter().copied();
    let mut gaps = a_few(unreadable.iter().map(ToString::to_string));
    let watches = recordings().filter_map(|recording| recording.watch.as_ref());
    gaps.extend(a_few(watches.flat_map(|watch| watch.failures.clone())));
    gaps.extend(absent_ranks(run));
    if run.state() == RunState::Running && run.seconds >= SHORTEST {
        let time = elapsed(run.seconds);
        gaps.push(format!("the job is still running, so this covers only its first {time}"));
    }
    gaps.extend(a_few(recordings().filter_map(cut_short)));
    gaps.extend(a_few(recordings().filter_map(driver_fault)));
    if run.seconds >= SHORTEST {
        gaps.extend(a_few(run.gpus.iter().filter_map(hidden_by_driver)));
        if run.gpus.iter().any(|gpu| gpu.record.shares_load) {
            gaps.push("a partition's own load is not known, so the utilisation and the power are its whole card's".into());
        }
        gaps.extend(hidden_by_kernel(run));
    }
    gaps
}

fn absent_ranks(run: &RunFigures) -> Option<String> {
    let present: IdSet = run.ranks.iter().map(|rank| rank.record.rank).collect();
    let expected = 0..run.job.ranks.min(MAX_RANKS) as u32;
    let absent: IdSet = expected.filter(|&rank| !present.contains(rank)).collect();
    if absent.is_empty() {
        return None;
    }
    if run.recordings[0].watch.as_ref().is_some_and(|watch| watch.is_of_job) {
        let (ranks, size) = (named(&absent), run.job.ranks);
        return Some(format!(
            "{ranks} of {size} had ended or had not started, or could not be reached"
        ));
    }
    if run.is_watch() {
        let fix = "name the launcher's pid for all ranks of a node, or use --job for all nodes of a Slurm job";
        return Some(format!(
            "{} of {} could not be watched; {fix}",
            named(&absent),
            run.job.ranks
        ));
    }
    let fix = "if each node wrote to a folder of its own, give all those folders to gpurun report";
    Some(format!("there is no recording of {}; {fix}", named(&absent)))
}

fn cut_short(recording: &Recording) -> Option<String> {
    if recording.finished || recording.is_running || recording.unsaved.is_some() {
        return None;
    }
    let (host, time) = (&recording.host, elapsed(recording.seconds));
    Some(format!("the recording of {host} stops after {time}, before its ranks ended"))
}

fn driver_fault(recording: &Recording) -> Option<String> {
    let fault = recording.driver_fault.as_ref()?;
    Some(format!("the driver of {} failed: {fault}", recording.host))
}

fn hidden_by_driver(gpu: &GpuFigures) -> Option<String> {
    let record = gpu.record;
    let missing = unknown([
        ("utilisation", gpu.busy()),
        ("memory", record.peak_mib.map(|peak| peak.0 as f64)),
        ("power", record.power_w.mean()),
        ("clocks", record.clock_mhz.mean()),
        ("throttle reasons", record.throttled.mean()),
        ("PCIe traffic", gpu.traffic().and(record.link_mbs)),
    ]);
    let mut names: Vec<&str> = missing.collect();
    if !gpu.lists_ranks() {
        names.push("which processes are the job's");
    }
    let sizes_ranks =
        record.users.iter().any(|user| user.owner.rank().and(user.peak_mib).is_some());
    if gpu.job_peak().is_none()
        && record.peak_mib.is_some()
        && (!sizes_ranks || gpu.hider().is_some())
    {
        names.push("the job's own memory");
    }
    if names.is_empty() || gpu.recording.driver_fault.is_some() {
        return None;
    }
    let cause = match gpu.hider() {
        Some(Owner::MpsServer) => " (it lists the MPS server in place of its clients)",
        Some(_) => " (it lists pids from outside this PID namespace)",
        None => "",
    };
    Some(format!("for {} the driver does not give {}{cause}", gpu.name(), names.join(", ")))
}

fn hidden_by_kernel(run: &RunFigures) -> Vec<String> {
    let records = run.ranks.iter().map(|rank| rank.record);
    let measured: Vec<_> = records.filter(|record| record.cores.mean().is_some()).collect();
    let missing = unknown([
        ("the time spent waiting for a core", measured.iter().find_map(|rank| rank.queued.mean())),
        ("I/O", measured.iter().find_map(|rank| rank.io_mbs.mean())),
    ]);
    missing.map(|figure| format!("the kernel does not show {figure}")).collect()
}

/// The names of the figures that have no value.
fn unknown<const N: usize>(figures: [(&str, Option<f64>); N]) -> impl Iterator<Item = &str> {
    figures.into_iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::test_run::idle_run;
    use crate::units::Mib;

    #[test]
    fn the_jobs_own_memory_is_unknown_where_the_driver_hides_its_processes() {
        for (owner, cause) in [(Owner::MpsServer, "MPS server"), (Owner::Unknown, "PID namespace")]
        {
            let mut recording = idle_run(1);
            (recording.gpus[0].peak_mib, recording.gpus[0].users[0].owner) =
                (Some(Mib(900)), owner);
            let run = RunFigures::of(vec![&recording]);
            assert_eq!((run.job_peak(), run.ranks[0].gpu_peak), (None, None));
            let gap = hidden_by_driver(&run.gpus[0]).unwrap();
            assert!(gap.contains("the job's own memory") && gap.contains(cause), "{gap}");
        }
    }
}
