//! `gpurun doctor`: findings, worst first.

use std::ffi::OsString;

use super::args::DoctorArgs;
use super::output;
use super::show::doctor::DoctorDocument;
use crate::doctor::{self, Question};
use crate::fault::Fault;
use crate::finding::Severity;
use crate::launch::locate;
use crate::options::Settings;
use crate::plan::GpusPerRank;
use crate::site::Identity;
use crate::sys::{Env, host_name};

pub fn run(
    env: &Env,
    args: &DoctorArgs,
    identity: &Identity,
    words: &[OsString],
) -> Result<u8, Fault> {
    let program = if words.is_empty() { None } else { Some(locate(env, words)?) };
    // Under a launcher, one rank speaks for its node.
    if identity.local_rank > 0 {
        return Ok(0);
    }
    let gpus_per_rank = args.gpus_per_rank.map(GpusPerRank::Exactly);
    let question = Question {
        env,
        identity,
        settings: Settings { gpus_per_rank, ..args.driver.settings() },
        program,
        cuda: args.cuda,
        ranks: args.ntasks,
    };
    let findings = doctor::examine(&question, words);
    let least_shown = if args.common.quiet { Severity::Fault } else { Severity::Note };
    let document = DoctorDocument::new(host_name(), findings, least_shown);
    output::result(&document, &args.common)?;
    Ok((!document.ok).into())
}
