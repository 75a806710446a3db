//! `gpurun doctor`: findings, worst first.

use std::ffi::OsString;

use serde_json::json;

use super::args::DoctorArgs;
use super::output;
use crate::doctor::{self, Question};
use crate::fault::Fault;
use crate::finding::{Finding, Severity};
use crate::launch::locate;
use crate::site::Identity;
use crate::sys::Env;

pub fn run(
    env: &Env,
    args: &DoctorArgs,
    identity: &Identity,
    words: &[OsString],
) -> Result<u8, Fault> {
    let program = (!words.is_empty()).then(|| locate(env, words)).transpose()?;
    // Under a launcher, one rank speaks for its node.
    if identity.local_rank > 0 {
        return Ok(0);
    }
    let findings = doctor::examine(&Question {
        env,
        identity,
        settings: args.driver.settings(),
        program,
        cuda: args.cuda,
        ranks: args.ntasks,
    });
    let healthy = findings.iter().all(|finding| finding.severity != Severity::Fault);
    if args.common.json {
        output::json(
            &json!({"format": 1, "host": crate::sys::host_name(), "ok": healthy, "findings": findings}),
        )?;
    } else {
        let shown = findings
            .iter()
            .filter(|finding| !args.common.quiet || finding.severity == Severity::Fault);
        output::out(
            &(shown.map(text).collect::<String>() + if healthy { "No fault found.\n" } else { "" }),
        )?;
    }
    Ok((!healthy).into())
}

fn text(finding: &Finding) -> String {
    let label = format!("{:?}:", finding.severity).to_lowercase();
    let evidence = finding.evidence.iter().map(|line| format!("         seen: {line}\n"));
    let fix = finding.fix.iter().map(|fix| format!("         cure: {fix}\n"));
    format!("{label:8} {}\n{}", finding.title, evidence.chain(fix).collect::<String>())
}
