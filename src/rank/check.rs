//! The compute test as a step of a rank's start: each tests its own GPUs, and then the node's
//! ranks meet again, so that none starts its program unless all have passed.

use std::collections::BTreeMap;
use std::path::Path;

use super::rendezvous::{self, Reception, Role};
use super::{Notice, RankPlacement};
use crate::check::{self, PlacedGpu, Record, Task};
use crate::fault::Fault;
use crate::node::Ordinal;
use crate::options::Settings;
use crate::site::Identity;
use crate::sys::socket::IO_TIMEOUT;
use crate::sys::{Env, command, host_name};

/// Tests this rank's GPUs. Call it after binding.
pub fn test(
    identity: &Identity,
    placement: &RankPlacement,
    settings: &Settings,
    program: Option<&Path>,
) -> Vec<Record> {
    let record = |gpu: Option<&PlacedGpu>, outcome| Record {
        host: host_name(),
        rank: identity.rank,
        cpus: placement.cpus.clone(),
        gpu: gpu.cloned(),
        outcome,
    };
    if placement.gpus.is_empty() {
        return vec![record(
            None,
            Err("there is nothing to test, since the rank falls back to the CPU".into()),
        )];
    }
    let variables = placement.variables(identity, settings);
    let is_slice = |gpu: &PlacedGpu| gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with("MIG-"));
    // CUDA may not show these together, and there is no program whose view is to be proved.
    let one_by_one =
        program.is_none() && placement.gpus.len() > 1 && placement.gpus.iter().any(is_slice);
    let test = |(gpu, &ordinal): (&PlacedGpu, _)| {
        let (uuid, program) = (gpu.uuid.clone().unwrap_or_default(), program.map(Into::into));
        let (mut ordinal, mut variables) = (ordinal, variables.clone());
        if one_by_one {
            ordinal = Ordinal(0);
            variables.push(("CUDA_VISIBLE_DEVICES".into(), Some(uuid.to_string().into())));
        }
        let task = Task {
            ordinal,
            uuid,
            seed: identity.rank as u32,
            mps: placement.mps.is_some(),
            program,
            limit: settings.driver_timeout(),
        };
        record(
            Some(gpu),
            task.run(&Env::capture(), |child| command::set_variables(child, &variables)),
        )
    };
    placement.gpus.iter().zip(&placement.exposure.devices).map(test).collect()
}

/// Pools the node's records. One rank is told of them all, and every rank gets the verdict. The
/// flag says whether this rank is that one.
pub fn gather_results(
    identity: &Identity,
    placement: &RankPlacement,
    settings: &Settings,
    mut records: Vec<Record>,
    notify: &mut dyn FnMut(Notice),
) -> (Result<(), Fault>, bool) {
    let limit = settings.driver_timeout() * placement.gpus.len().max(1) as u32
        + settings.meet_timeout
        + IO_TIMEOUT;
    let lost = |error| {
        Fault::failed(format!(
            "the node's ranks could not compare their tests: {}",
            rendezvous::describe(&error)
        ))
    };
    let (mut leader, mut followers, mut trouble) = (None, BTreeMap::new(), None);
    match (placement.present > 1).then(|| rendezvous::join(identity, "check", &records, limit)) {
        Some(Ok(Role::Follower(follower))) => match follower.wait(limit * 2) {
            Ok(verdict) => return (verdict, false),
            Err(error) => trouble = Some(lost(error)),
        },
        Some(Ok(Role::Leader(mut own))) => {
            match own
                .gather::<Vec<Record>>(identity, placement.present, limit, |_| Reception::default())
            {
                Ok(arrived) => followers = arrived,
                Err(error) => trouble = Some(lost(error)),
            }
            let missing = placement.present - 1 - followers.len();
            trouble = trouble.or((missing > 0).then(|| {
                Fault::failed(format!("{missing} of the node's ranks did not finish the test"))
            }));
            leader = Some(own);
        }
        Some(Err(error)) => trouble = Some(lost(error)),
        Some(Ok(Role::Late(_) | Role::Repeat)) | None => {}
    }
    records.extend(followers.values().flat_map(|follower| follower.message.clone()));
    notify(Notice::Checked(&records));
    trouble.iter().for_each(|fault| notify(Notice::Failed(fault)));
    let failure = check::review(&records).failures.first().map(Fault::failed);
    let verdict = failure.or(trouble).map_or(Ok(()), Err);
    if let Some(leader) = leader {
        leader.answer(|_| verdict.clone());
    }
    (verdict, true)
}
