//! Leading a node's ranks: gather their requests, have them planned, and answer them.

use std::collections::BTreeMap;
use std::thread::Builder;

use super::notice::{Notice, Notify};
use super::programs::{ExaminedProgram, Examiner};
use super::proxies::ViewProxies;
use super::reservations::Reservations;
use super::{absent, decide};
use crate::broker::Store;
use crate::fault::Fault;
use crate::gpu::nvidia::mps;
use crate::plan::MAX_RANKS;
use crate::protocol::rendezvous::{FAIL_FAST_TIMEOUT, LeaderEnd, Reception};
use crate::protocol::{RankPlacement, RankRequest};
use crate::site::Job;
use crate::sys::process::Process;
use crate::sys::sidecar::Sidecar;
use crate::sys::socket::{Channel, IO_TIMEOUT};
use crate::sys::{CpuSet, IdSet, reason};
use crate::units::listed;
use crate::{discover, gpu};

/// So many ranks arrive almost together. Starting the driver meanwhile would gain nothing, and if it
/// crashed, the ranks that are not yet followers would each crash in turn.
const FEW_RANKS: usize = 8;

/// Who waits for the leader.
pub enum Audience {
    /// Nobody: the rank is alone on its node, or cannot reach the others.
    Nobody,
    /// The node's other ranks.
    Followers(LeaderEnd),
    /// The server of reservations, to hear which sidecars this late rank has started.
    Server(Channel),
}

/// What a rank gets from the rendezvous.
pub struct Answer {
    /// Its part of the plan.
    pub placement: RankPlacement,
    /// The sidecars that it has started.
    pub sidecars: Vec<Sidecar>,
}

/// Plans for the rank that made the request `own`, and for its audience.
pub fn lead(
    job: &Job,
    own: RankRequest,
    mut audience: Audience,
    notify: Notify,
) -> Result<Answer, Fault> {
    let running = own.reservation.iter().flat_map(|kept| kept.sidecars.clone()).collect();
    let mut proxies = ViewProxies::new(running);
    let (mut requests, mut absent) = (vec![own.clone()], Vec::new());
    let mut program = None;
    mps::sweep();
    if let Audience::Followers(socket) = &mut audience {
        look_ahead(job, &own);
        program = examine_during(job, &own, || requests = gather(job, &own, socket, &mut proxies));
        absent = absent_ranks(job, &own, &requests, notify);
    }

    let placeholders = absent::placeholders(job, &own, &requests, &absent);
    let outcome = decide::decide(job, &own, program, &requests, placeholders, &mut proxies, notify);
    proxies.hang_up();
    if let Err(fault) = &outcome {
        notify(Notice::Failed(fault));
    }

    let answer = |rank: usize| {
        outcome.as_ref().map(|placements| placements[&rank].clone()).map_err(Fault::clone)
    };
    match audience {
        Audience::Followers(mut socket) => {
            if let (Ok(placements), Some(listener)) = (&outcome, socket.late.take())
                && !job.preview
            {
                let kept = reserve(job, &own, &requests, &absent, placements, &proxies);
                if let Err(error) = kept.offer(listener, own.in_program) {
                    let cause = reason(&error);
                    notify(Notice::Warning(&format!(
                        "no place can be kept for late ranks: {cause}"
                    )));
                }
            }
            if let Ok(placements) = &outcome {
                socket.assign_cpus(|rank| cpus_of_command(rank, &requests, placements));
            }
            socket.answer(answer);
        }
        Audience::Server(mut channel) => {
            if own.reservation.as_ref().is_some_and(|kept| !kept.sidecars.is_empty()) {
                let _ = channel.send(&proxies.addresses, IO_TIMEOUT);
            }
        }
        Audience::Nobody => {}
    }
    // The library leaves the end of the job to its caller.
    if let Err(fault) = &outcome
        && !own.in_program
    {
        job.abort(requests.len(), fault.kind as u8);
    }
    Ok(Answer { placement: answer(own.local_rank)?, sidecars: proxies.sidecars })
}

/// Reads the cores, starts the driver and clears away the claims of ended jobs. The others are
/// still starting, so this costs the job nothing now. The cores come first, while there is only
/// one thread.
fn look_ahead(job: &Job, own: &RankRequest) {
    if own.settings.topology.is_none() {
        let _ = discover::read_cores(&job.env);
        if own.fault.is_none() && !own.in_program && job.identity.local_size > FEW_RANKS {
            gpu::start_driver(&job.env, &own.settings);
            Store::open(&job.env).jobs();
        }
    }
}

/// Reads the leader's own program on another thread, while this one waits. The others mostly run
/// the same, and on a network file system that read can take seconds.
fn examine_during(job: &Job, own: &RankRequest, wait: impl FnOnce()) -> Option<ExaminedProgram> {
    if own.program.is_none() || own.fault.is_some() {
        wait();
        return None;
    }
    let examiner = Examiner::of(job);
    if job.launched {
        // Only the program's own headers are needed then, which is quicker than starting a thread.
        let program = examiner.examine(own);
        wait();
        return program;
    }
    std::thread::scope(|scope| {
        let reading = Builder::new().spawn_scoped(scope, || examiner.examine(own));
        wait();
        reading.ok()?.join().ok()?
    })
}

/// The CPUs that a rank will be bound to, unless it is a program that runs already. The thread that
/// has called the library need not be that program's first.
fn cpus_of_command<'a>(
    local_rank: usize,
    requests: &[RankRequest],
    placements: &'a BTreeMap<usize, RankPlacement>,
) -> Option<&'a CpuSet> {
    let at = requests.binary_search_by_key(&local_rank, |request| request.local_rank).ok()?;
    let placement = placements.get(&local_rank)?;
    (placement.bind && !requests[at].in_program).then_some(&placement.cpus)
}

/// The requests of the ranks that come in time, in order.
fn gather(
    job: &Job,
    own: &RankRequest,
    socket: &mut LeaderEnd,
    proxies: &mut ViewProxies,
) -> Vec<RankRequest> {
    let is_live = own.settings.topology.is_none();
    let mut views = vec![own.view.clone()];
    let mut requests = Vec::with_capacity(job.identity.local_size.min(MAX_RANKS));
    requests.push(own.clone());
    let receive = |_, follower: RankRequest| {
        let is_proxy = is_live && !views.contains(&follower.view);
        if is_proxy {
            views.push(follower.view.clone());
        }
        // A program's call cannot be interrupted until it has its ticket.
        let can_stay = follower.can_stay && !follower.in_program;
        let fail_fast = follower.fault.is_some();
        requests.push(follower);
        Reception { is_proxy, can_stay, fail_fast }
    };
    let limit = if own.fault.is_some() { FAIL_FAST_TIMEOUT } else { own.settings.meet_timeout };
    let mut channels = match socket.gather(&job.identity, job.identity.local_size, limit, receive) {
        Ok(channels) => channels,
        Err(error) => {
            let fault = Fault::failed(format!("the node's ranks could not meet: {error}"));
            return vec![RankRequest { fault: Some(fault), ..own.clone() }];
        }
    };
    // A request is large, and this sort moves each only once.
    requests.sort_by_cached_key(|request| request.local_rank);
    for request in &requests {
        if let Some(channel) = channels.remove(&request.local_rank) {
            proxies.add(&request.view, channel);
        }
    }
    requests
}

/// The local ranks that have not come, with a warning. A job that fails anyway needs neither.
fn absent_ranks(job: &Job, own: &RankRequest, came: &[RankRequest], notify: Notify) -> Vec<usize> {
    if came.iter().any(|request| request.fault.is_some()) {
        return Vec::new();
    }
    let came: IdSet = came.iter().map(|request| request.local_rank).collect();
    let absent: Vec<usize> =
        (0..job.identity.local_size).filter(|&rank| !came.contains(rank as u32)).collect();
    if !absent.is_empty() {
        let ranks = listed("local rank", &absent.iter().copied().collect());
        let limit = own.settings.meet_timeout;
        let fix = "start every rank through gpurun, or raise --meet-timeout";
        notify(Notice::Warning(&format!(
            "{ranks} did not arrive in {limit:?}, and the others go on; {fix}"
        )));
    }
    absent
}

fn reserve(
    job: &Job,
    own: &RankRequest,
    present: &[RankRequest],
    absent: &[usize],
    placements: &BTreeMap<usize, RankPlacement>,
    proxies: &ViewProxies,
) -> Reservations {
    // A sandbox's first process lives as long as any other does, so it cannot stand for the launcher.
    let parent = Some(std::os::unix::process::parent_id()).filter(|&pid| pid > 1);
    let launcher = job.identity.launcher_pid.or(parent);
    Reservations {
        placements: absent.iter().map(|&rank| (rank, placements.get(&rank).cloned())).collect(),
        sidecars: proxies.addresses.clone(),
        settings: absent::model(own, present).settings.clone(),
        namespace: own.namespace,
        present: present.iter().map(|request| request.process).collect(),
        launcher: launcher.and_then(Process::read).map(|process| process.id),
    }
}
