//! The compute test's results: collected from a whole job, and shown.

use std::collections::BTreeSet;
use std::ffi::OsString;

use super::invocation::Run;
use super::output;
use super::show::check::CheckDocument;
use super::show::json_line;
use crate::check::{Record, Review, review};
use crate::fault::Fault;
use crate::launch;
use crate::options::Common;
use crate::site::start::Launch;
use crate::sys::{IdSet, command, reason};
use crate::units::listed;

/// Starts a record on the launcher's standard output. The launcher may put a label before it.
const MARK: &str = "GPURUN-CHECK ";

/// Starts the line of a rank that has no GPU to test. Its rank follows.
const WITHOUT_GPU: &str = "GPURUN-NO-CHECK ";

/// A rank's side: one write per record, so that ranks do not cut into each other's lines.
pub fn send(rank: usize, records: &[Record]) -> Result<(), Fault> {
    if records.is_empty() {
        return output::out(&format!("{WITHOUT_GPU}{rank}\n"));
    }
    records.iter().try_for_each(|record| output::out(&format!("{MARK}{}", json_line(record))))
}

/// Runs a launch whose ranks only test, shows one table for it, and returns the exit status.
pub fn job(run: &Run, launch: &Launch, words: &[OsString]) -> Result<u8, Fault> {
    let broken = |error| Fault::failed(format!("cannot run the test: {}", reason(&error)));
    let collected = command::memory_file().map_err(broken)?;
    let status = launch::run_into(launch, words, &collected)?;
    let text = command::read_back(collected).map_err(broken)?;
    let records: Vec<Record> = text
        .lines()
        .filter_map(|line| serde_json::from_str(line.split_once(MARK)?.1).ok())
        .collect();
    let mut reported: BTreeSet<usize> = records.iter().map(|record| record.rank).collect();
    reported.extend(
        text.lines()
            .filter_map(|line| line.split_once(WITHOUT_GPU)?.1.trim().parse::<usize>().ok()),
    );
    if records.is_empty() && status != 0 {
        // The ranks or the launcher have said why.
        return Ok(if matches!(status, 2 | 126 | 127) { status } else { 1 });
    }
    let review = report(&records, &run.options.common, run.checks_only)?;
    let silent: IdSet = (0..launch.ranks).filter(|rank| !reported.contains(rank)).collect();
    if !silent.is_empty() {
        let ranks = listed("rank", &silent);
        let message =
            format!("{ranks} did not finish the test; the launcher's status was {status}");
        output::say(None, &message);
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
    let document = CheckDocument::new(records, &review);
    let written = if is_result {
        output::result(&document, common)
    } else {
        output::beside_program(&document, common);
        Ok(())
    };
    if !common.quiet {
        output::warn(&review.flags);
    }
    for failure in &review.failures {
        output::say(None, &format!("check failed on {failure}"));
    }
    written.map(|()| review)
}
