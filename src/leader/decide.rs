//! The leader's decision: from the ranks' requests to a placement for each.

use std::collections::BTreeMap;

use super::admission::admit;
use super::node_source::NodeSource;
use super::notice::{Notice, Notify};
use super::programs::{ExaminedProgram, Examiner};
use super::proxies::ViewProxies;
use super::{mps, placements, report, threads};
use crate::fault::Fault;
use crate::gpu::nvidia::mps::MpsSource;
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;

/// Plans for the ranks that are `present`, which are in order, and for the `absent` if they fit too.
/// Returns the placements by local rank. `own_program` is there if it has been read already.
pub fn decide(
    job: &Job,
    own: &RankRequest,
    own_program: Option<ExaminedProgram>,
    present: &[RankRequest],
    absent: Vec<RankRequest>,
    proxies: &mut ViewProxies,
    notify: Notify,
) -> Result<BTreeMap<usize, RankPlacement>, Fault> {
    if let Some(fault) = present.iter().find_map(|request| request.fault.clone()) {
        return Err(fault);
    }
    let programs = Examiner::of(job).examine_all(present, own_program);
    if let Some(fault) = programs.iter().find_map(|program| program.refusal.clone()) {
        return Err(fault);
    }

    let mut source = NodeSource::Ranks { present, proxies };
    let mut everyone = Vec::new();
    let mut with_absent = None;
    if !absent.is_empty() {
        everyone = [present, &absent].concat();
        everyone.sort_by_key(|request| request.local_rank);
        with_absent = Some(admit(job, own, &everyone, &mut source, notify));
    }
    let (requests, mut admitted) = match with_absent {
        Some(Ok(admitted)) => (&everyone[..], admitted),
        Some(Err(fault)) if own.settings.wait_for_gpu.is_some() => return Err(fault),
        // The absent ranks may need no GPU, so the job does not fail for lack of room for them.
        Some(Err(_)) | None => (present, admit(job, own, present, &mut source, notify)?),
    };

    let mut warnings: Vec<String> =
        programs.iter().flat_map(|program| program.warnings(&admitted)).collect();
    let mut placements = placements::of_plan(job, &admitted, requests, &mut warnings)?;
    warnings.extend(requests.iter().flat_map(|request| request.warnings.clone()));
    warnings.extend(threads::settle(&admitted.node_view.node, requests, &mut placements));

    if admitted.mps == MpsSource::Own && !admitted.node_view.is_saved() && !job.preview {
        let node_view = &admitted.node_view;
        warnings.extend(mps::start(job, node_view, own, requests, &mut placements, proxies)?);
        if placements.values().all(|placement| placement.mps.is_none()) {
            admitted.mps = MpsSource::Nowhere;
        }
    }
    if own.settings.report.is_some()
        && !job.preview
        && let Err(cause) =
            report::start(job, &admitted.node_view, own, requests, &placements, proxies)
    {
        warnings.push(format!("--report: {cause}. The job runs without a report"));
    }

    for warning in warnings {
        if !admitted.warnings.contains(&warning) {
            admitted.warnings.push(warning);
        }
    }
    if let Some(shim) = admitted.node_view.own().shim() {
        notify(Notice::Note(&shim.summary));
    }
    notify(Notice::Planned(&admitted.into_planned(requests)));
    Ok(placements)
}
