//! The leader's decision: from the ranks' requests to a placement for each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::admission::{Admitted, admit};
use super::node_source::NodeSource;
use super::notice::{Notice, Notify};
use super::proxies::ViewProxies;
use super::{mps, placements, report, threads};
use crate::fault::Fault;
use crate::gpu::diagnosis::program::COLLECTIVES;
use crate::gpu::nvidia::mps::{MpsSource, sweep};
use crate::launch;
use crate::options::MpiChoice;
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;
use crate::sys::command::quote;
use crate::sys::elf::Linking;

/// Plans for the ranks that are `present`, which are in order, and for the `absent` if they fit too.
/// Returns the placements by local rank.
pub fn decide(
    job: &Job,
    own: &RankRequest,
    present: &[RankRequest],
    absent: Vec<RankRequest>,
    proxies: &mut ViewProxies,
    notify: Notify,
) -> Result<BTreeMap<usize, RankPlacement>, Fault> {
    if let Some(fault) = present.iter().find_map(|request| request.fault.clone()) {
        return Err(fault);
    }
    let programs = programs_of(present);
    if job.identity.size > 1 && !job.launched {
        for &(program, mpi) in &programs {
            launch::check_one_world(job, program, mpi)?;
        }
    }
    sweep();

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
        programs.iter().flat_map(|(program, _)| about_program(program, &admitted)).collect();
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

/// The different programs that the ranks run, each with its `--mpi`.
fn programs_of(requests: &[RankRequest]) -> BTreeSet<(&Path, Option<MpiChoice>)> {
    let mut programs = BTreeSet::new();
    for request in requests {
        if let Some(program) = &request.program {
            let settings = &request.settings;
            let mpi = settings.mpi.or(settings.torch.then_some(MpiChoice::None));
            programs.insert((Path::new(program), mpi));
        }
    }
    programs
}

fn about_program(program: &Path, admitted: &Admitted) -> Vec<String> {
    let shim = admitted.node_view.own().shim();
    let mut warnings = Vec::from_iter(shim.and_then(|shim| shim.defeated_by(program)));
    if admitted.plan.most_on_one_gpu() > 1
        && let Some(library) = linked_collectives(program)
    {
        warnings.push(format!(
            "{} links {library}, which fails when ranks share a GPU; use --ranks-per-gpu 1",
            quote(program)
        ));
    }
    warnings
}

fn linked_collectives(program: &Path) -> Option<&'static str> {
    let needed = Linking::read(program)?.needed;
    let is_linked = |(stem, _): &(&str, &str)| needed.iter().any(|name| name.starts_with(stem));
    COLLECTIVES.into_iter().find(is_linked).map(|(_, library)| library)
}
