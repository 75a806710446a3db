//! The compute test's results: collected from a whole job, and shown.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::process::Stdio;

use serde_json::{Value, json};

use super::args::Common;
use super::invocation::Run;
use super::output;
use super::show::plan::brief;
use super::show::{columns, known, titles};
use crate::check::{Record, Review, review};
use crate::fault::Fault;
use crate::launch::Launch;
use crate::site::launcher::local;
use crate::sys::{CpuSet, IdSet, command, reason};
use crate::units::counted;

/// Starts a record on the launcher's standard output. The launcher may put a label before it.
const MARK: &str = "GPURUN-CHECK ";

/// A rank's side: one write a record, so that ranks do not cut into each other's lines.
pub fn send(records: &[Record]) -> Result<(), Fault> {
    records.iter().try_for_each(|record| output::out(&format!("{MARK}{}\n", json!(record))))
}

/// Runs a launch whose ranks only test, shows one table for it, and returns the exit status.
pub fn job(run: &Run, launch: &Launch, words: &[OsString]) -> Result<u8, Fault> {
    let broken = |error| Fault::failed(format!("cannot run the test: {}", reason(&error)));
    let collected = command::memory_file().map_err(broken)?;
    let status = match launch.launcher.is_empty() {
        true => local::run(words, launch.ranks, Some(&collected))?,
        false => {
            let mut launcher = launch.command(words);
            launcher.stdin(Stdio::null()).stdout(collected.try_clone().map_err(broken)?);
            launch.attend(&mut launcher).map_err(broken)?
        }
    };
    let text = command::read_back(collected).map_err(broken)?;
    let records: Vec<Record> = text
        .lines()
        .filter_map(|line| serde_json::from_str(line.split_once(MARK)?.1).ok())
        .collect();
    let reported: BTreeSet<usize> = records.iter().map(|record| record.rank).collect();
    if records.is_empty() && status != 0 {
        // The ranks or the launcher have said why.
        return Ok(if matches!(status, 2 | 126 | 127) { status } else { 1 });
    }
    let review = report(&records, &run.options.common, run.checks_only)?;
    let silent: IdSet = (0..launch.ranks).filter(|rank| !reported.contains(rank)).collect();
    if !silent.is_empty() {
        output::say(
            None,
            &format!("rank {silent} did not finish the test; the launcher's status was {status}"),
        );
    }
    Ok((status != 0 || !silent.is_empty() || !review.failures.is_empty()).into())
}

/// Shows records: on standard output if they are the command's result, else beside the program's.
/// The error is that the result could not be written.
pub fn report<'a>(
    records: &'a [Record],
    common: &Common,
    is_result: bool,
) -> Result<Review<'a>, Fault> {
    let review = review(records);
    let text =
        if common.json { format!("{}\n", as_json(records, &review)) } else { table(&review) };
    let written = if is_result { output::out(&text) } else { Ok(()) };
    if !is_result && !common.quiet {
        output::aside(&text);
    }
    output::warn(if common.quiet { &[] } else { &review.flags });
    review
        .failures
        .iter()
        .for_each(|failure| output::say(None, &format!("check failed on {failure}")));
    written.map(|()| review)
}

fn table(review: &Review) -> String {
    let mut rows =
        vec![titles(["Host", "GPU", "Ranks", "CPUs", "Kernel", "To GPU", "From GPU", "Result"])];
    for tested in &review.gpus {
        let failed = tested.records.iter().filter(|record| record.outcome.is_err()).count();
        rows.push(vec![
            tested.host.into(),
            known(tested.gpu.map(|gpu| gpu.index)),
            brief(&tested.records.iter().map(|record| record.rank).collect()),
            brief(&CpuSet::union(tested.records.iter().map(|record| &record.cpus))),
            known(tested.best.map(|best| format!("{:.3} ms", best.kernel_ms))),
            known(tested.best.map(|best| format!("{:.1} GB/s", best.to_device_gbs))),
            known(tested.best.map(|best| format!("{:.1} GB/s", best.to_host_gbs))),
            if failed == 0 {
                "ok".into()
            } else {
                format!("FAILED in {}", counted(failed, "rank"))
            },
        ]);
    }
    columns(&rows)
}

fn as_json(records: &[Record], review: &Review) -> Value {
    let mut records: Vec<&Record> = records.iter().collect();
    records.sort_by_key(|record| record.rank);
    let rank = |Record { host, rank, cpus, gpu, outcome }: &Record| {
        let measured = outcome.as_ref().ok();
        json!({
            "host": host, "rank": rank, "cpus": cpus, "gpu": gpu.as_ref().map(|gpu| gpu.index), "uuid": gpu.as_ref().map(|gpu| &gpu.uuid),
            "ok": outcome.is_ok(), "error": outcome.as_ref().err(), "kernel_ms": measured.map(|m| m.kernel_ms),
            "to_device_gbs": measured.map(|m| m.to_device_gbs), "to_host_gbs": measured.map(|m| m.to_host_gbs),
        })
    };
    let ranks: Vec<Value> = records.into_iter().map(rank).collect();
    json!({"format": 1, "ok": review.failures.is_empty(), "ranks": ranks, "failures": review.failures, "warnings": review.flags})
}
