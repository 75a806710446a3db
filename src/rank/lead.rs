//! Holding a node's rendezvous: gather the ranks, have them planned, and answer them.

use std::collections::BTreeMap;

use super::rendezvous::{self, Leader, Reception};
use super::request::RankRequest;
use super::reservations::Reservations;
use super::view_proxy::ViewProxies;
use super::{Answer, Notice, absent, leader};
use crate::fault::Fault;
use crate::site::{Identity, Job};
use crate::sys::process::Process;
use crate::sys::socket::{Channel, IO_TIMEOUT};
use crate::sys::{Env, IdSet};

/// Who waits for the rank that plans.
pub enum Audience {
    Nobody,
    /// The node's other ranks.
    Followers(Leader),
    /// The server of reservations, to hear which sidecars this late rank has started.
    Server(Channel),
}

pub fn lead(
    identity: &Identity,
    job: &Job,
    own: RankRequest,
    mut audience: Audience,
    notify: &mut dyn FnMut(Notice),
) -> Answer {
    let addresses = own.reservation.iter().flat_map(|kept| kept.sidecars.clone()).collect();
    let mut proxies = ViewProxies::new(addresses);
    let mut requests = vec![own.clone()];
    let mut absent = Vec::new();
    if let Audience::Followers(leader) = &mut audience {
        requests = gather(leader, identity, &own, &mut proxies);
        if requests.iter().all(|request| request.fault.is_none()) {
            let came: IdSet = requests.iter().map(|request| request.local_rank).collect();
            absent.extend((0..identity.local_size).filter(|&rank| !came.contains(rank as u32)));
            warn_of_absent(&own, &absent, notify);
        }
    }

    let placeholders = absent::placeholders(identity, job, &own, &requests, &absent);
    let outcome = leader::decide(&own, &requests, placeholders, job, &mut proxies, notify);
    proxies.channels.clear();
    if let Err(fault) = &outcome {
        notify(Notice::Failed(fault));
    }
    let answer = |rank: usize| {
        outcome.as_ref().map(|placements| placements[&rank].clone()).map_err(Fault::clone)
    };
    match audience {
        Audience::Followers(mut leader) => {
            if let (Ok(placements), Some(listener)) = (&outcome, leader.late.take())
                && !job.preview
            {
                let kept = absent.iter().map(|&rank| (rank, placements.get(&rank).cloned()));
                let launcher = identity.launcher_pid.unwrap_or(std::os::unix::process::parent_id());
                let reservations = Reservations {
                    placements: BTreeMap::from_iter(kept),
                    sidecars: proxies.addresses,
                    settings: own.settings.clone(),
                    namespace: own.namespace,
                    present: requests.iter().map(|request| request.process).collect(),
                    launcher: Process::read(launcher).map(|process| process.id),
                };
                if let Err(cause) = reservations.offer(listener, own.in_program) {
                    notify(Notice::Warning(&format!(
                        "no place can be kept for late ranks: {cause}"
                    )));
                }
            }
            leader.answer(answer);
        }
        Audience::Server(mut channel) => {
            if own.reservation.as_ref().is_some_and(|kept| !kept.sidecars.is_empty()) {
                let _ = channel.send(&proxies.addresses, IO_TIMEOUT);
            }
        }
        Audience::Nobody => {}
    }
    if let Err(fault) = &outcome
        && !own.in_program
    {
        job.abort(requests.len(), fault.kind as u8);
    }
    answer(own.local_rank).map(|placement| (placement, proxies.sidecars))
}

/// The ranks that come in time, in order.
fn gather(
    leader: &mut Leader,
    identity: &Identity,
    own: &RankRequest,
    proxies: &mut ViewProxies,
) -> Vec<RankRequest> {
    let mut requests = vec![own.clone()];
    if own.settings.topology.is_none() {
        // The others are still starting, so this costs the job nothing now.
        let _ = crate::discover::read_cores(&Env::capture());
    }
    let mut views = vec![own.view.clone()];
    let receive = |follower: &RankRequest| {
        let is_proxy = own.settings.topology.is_none() && !views.contains(&follower.view);
        views.extend(is_proxy.then(|| follower.view.clone()));
        Reception { is_proxy, fail_fast: follower.fault.is_some() }
    };
    let limit =
        if own.fault.is_some() { rendezvous::FAIL_FAST_TIMEOUT } else { own.settings.meet_timeout };
    match leader.gather(identity, identity.local_size, limit, receive) {
        Ok(followers) => requests.extend(followers.into_values().map(|follower| {
            proxies
                .channels
                .extend(follower.channel.map(|channel| (follower.message.view.clone(), channel)));
            follower.message
        })),
        Err(error) => {
            requests[0].fault =
                Some(Fault::failed(format!("the node's ranks could not meet: {error}")))
        }
    }
    requests.sort_by_key(|request| request.local_rank);
    requests
}

fn warn_of_absent(own: &RankRequest, absent: &[usize], notify: &mut dyn FnMut(Notice)) {
    if !absent.is_empty() {
        let (absent, limit) = (IdSet::from_iter(absent.iter().copied()), own.settings.meet_timeout);
        let fix = "start every rank through gpurun, or raise --meet-timeout";
        notify(Notice::Warning(&format!(
            "{} did not arrive in {limit:?}, and the others go on; {fix}",
            crate::units::listed("local rank", &absent)
        )));
    }
}
