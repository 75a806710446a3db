//! The compute test as a step of a rank's start: each tests its own GPUs, and then the node's
//! ranks meet again, so that none starts its program unless all have passed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rendezvous::LeaderEnd;

use super::variables::for_any_program;
use crate::check::{self, Record, SelfTestError, Task};
use crate::fault::Fault;
use crate::gpu::{mask, self_test};
use crate::leader::{Notice, Notify};
use crate::node::{Ordinal, Uuid};
use crate::options::Settings;
use crate::protocol::rendezvous::{self, Reception, Role};
use crate::protocol::{PlacedGpu, RankPlacement};
use crate::site::Job;
use crate::sys::command;
use crate::sys::socket::IO_TIMEOUT;

/// Tests this rank's GPUs. Call it after binding.
#[cold]
pub fn test(
    job: &Job,
    placement: &RankPlacement,
    settings: &Settings,
    program: Option<&Path>,
) -> Vec<Record> {
    let record = |gpu: Option<&PlacedGpu>, outcome| {
        Record::new(job.identity.rank, &placement.cpus, gpu, outcome)
    };
    if !settings.gives_gpu_to(job.identity.local_rank) {
        return Vec::new();
    }
    if placement.gpus.is_empty() {
        return vec![record(None, Err(SelfTestError::NoGpu))];
    }
    let variables = for_any_program(&job.env, &job.identity, placement, settings);
    let (gpus, exposure) = (&placement.gpus, &placement.exposure);
    let has_slice = gpus.iter().any(|gpu| gpu.uuid.as_ref().is_some_and(Uuid::is_slice));
    let has_shared_device = exposure.devices.windows(2).any(|pair| pair[0] == pair[1]);
    // CUDA may not show slices together, and Level Zero may show tiles as one device. Without a
    // program there is no view to be proved, so each gets a mask of its own.
    let one_by_one = program.is_none() && gpus.len() > 1 && (has_slice || has_shared_device);
    let test = |(gpu, &ordinal): (&PlacedGpu, _)| {
        let (key, program) = (gpu.key().unwrap_or_default(), program.map(Into::into));
        let (mut ordinal, mut variables) = (ordinal, variables.clone());
        if one_by_one {
            ordinal = Ordinal(0);
            if has_slice {
                variables.push((mask::CUDA.into(), Some(key.to_string().into())));
            } else {
                variables.extend(exposure.narrowed(&[gpu.own()]).variables());
            }
        }
        let task = Task {
            ordinal,
            gpu: key,
            seed: job.identity.rank as u32,
            mps: placement.mps.is_some(),
            program,
            limit: settings.driver_timeout(),
        };
        record(
            Some(gpu),
            self_test::run(&job.env, exposure.vendor, &task, |child| {
                command::set_variables(child, &variables)
            }),
        )
    };
    gpus.iter().zip(&exposure.devices).map(test).collect()
}

/// Pools the node's records. One rank tells the user of them all, and every rank gets the verdict.
/// With `aborts`, a failure also ends the job's ranks on other nodes.
#[cold]
pub fn gather_results(
    job: &Job,
    placement: &RankPlacement,
    settings: &Settings,
    mut records: Vec<Record>,
    aborts: bool,
    notify: Notify,
) -> Result<(), Fault> {
    let test_time = settings.driver_timeout() * placement.gpus.len().max(1) as u32;
    let limit = test_time + settings.meet_timeout + IO_TIMEOUT;
    let (mut leader, mut trouble) = (None, None);
    if placement.present > 1 {
        match rendezvous::join(&job.identity, "check", &records, limit) {
            Ok(Role::Follower(socket)) => match socket.wait(limit * 2) {
                Ok(verdict) => return verdict,
                Err(error) => trouble = Some(lost(error)),
            },
            Ok(Role::Leader(mut socket)) => {
                trouble = collect(job, &mut socket, placement.present, limit, &mut records).err();
                leader = Some(socket);
            }
            Ok(Role::Late(_) | Role::Repeat) => {}
            Err(error) => trouble = Some(lost(error)),
        }
    }
    notify(Notice::Checked(&records));
    if let Some(fault) = &trouble {
        notify(Notice::Failed(fault));
    }
    let failure = check::review(&records).failures.first().map(Fault::failed);
    let verdict = failure.or(trouble).map_or(Ok(()), Err);
    if let Some(socket) = leader {
        socket.answer(|_| verdict.clone());
    }
    if aborts && let Err(fault) = &verdict {
        job.abort(placement.present, fault.kind as u8);
    }
    verdict
}

/// Adds the followers' records to the leader's own.
fn collect(
    job: &Job,
    socket: &mut LeaderEnd,
    present: usize,
    limit: Duration,
    records: &mut Vec<Record>,
) -> Result<(), Fault> {
    let mut followers = BTreeMap::new();
    let receive = |local_rank, results: Vec<Record>| {
        followers.insert(local_rank, results);
        Reception::default()
    };
    socket.gather(&job.identity, present, limit, receive).map_err(lost)?;
    let missing = present - 1 - followers.len();
    records.extend(followers.into_values().flatten());
    if missing > 0 {
        return Err(Fault::failed(format!(
            "{missing} of the node's ranks did not finish the test"
        )));
    }
    Ok(())
}

fn lost(error: std::io::Error) -> Fault {
    let cause = rendezvous::describe(&error);
    Fault::failed(format!("the node's ranks could not compare their tests: {cause}"))
}
