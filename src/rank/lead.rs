//! Holding a node's rendezvous: gather the ranks, have them planned, and answer them.

use std::collections::BTreeMap;

use super::arrival::{Arrival, Job};
use super::errand::Delegates;
use super::rendezvous::{self, Leader, Reception};
use super::reservations::Reservations;
use super::{Answer, Identity, Notice, absent, end_job, leader};
use crate::fault::Fault;
use crate::sys::IdSet;
use crate::sys::process::Process;
use crate::sys::socket::{Channel, PATIENCE};

/// Who waits for the rank that plans.
pub enum Audience {
    Nobody,
    /// The node's other ranks.
    Followers(Leader),
    /// The server of reservations, to hear which companions this late rank has started.
    Server(Channel),
}

pub fn lead(
    identity: &Identity,
    job: &Job,
    own: Arrival,
    mut audience: Audience,
    tell: &mut dyn FnMut(Notice),
) -> Answer {
    let contacts = own.reservation.iter().flat_map(|kept| kept.companions.clone()).collect();
    let mut delegates = Delegates::new(contacts);
    let mut arrivals = vec![own.clone()];
    let mut absent = Vec::new();
    if let Audience::Followers(leader) = &mut audience {
        arrivals = gather(leader, identity, &own, &mut delegates);
        if arrivals.iter().all(|arrival| arrival.fault.is_none()) {
            let came: IdSet = arrivals.iter().map(|arrival| arrival.local_rank).collect();
            absent.extend((0..identity.local_size).filter(|&rank| !came.contains(rank as u32)));
            warn_of_absent(&own, &absent, tell);
        }
    }

    let placeholders = absent::placeholders(identity, job, &own, &arrivals, &absent);
    let outcome = leader::decide(&own, &arrivals, placeholders, job, &mut delegates, tell);
    delegates.lines.clear();
    if let Err(fault) = &outcome {
        tell(Notice::Failed(fault));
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
                    companions: delegates.contacts,
                    settings: own.settings.clone(),
                    namespace: own.namespace,
                    present: arrivals.iter().map(|arrival| arrival.process).collect(),
                    launcher: Process::read(launcher).map(|process| process.id),
                };
                if let Err(cause) = reservations.offer(listener, own.in_program) {
                    tell(Notice::Warning(&format!("no place can be kept for late ranks: {cause}")));
                }
            }
            leader.answer(answer);
        }
        Audience::Server(mut line) => {
            if own.reservation.as_ref().is_some_and(|kept| !kept.companions.is_empty()) {
                let _ = line.send(&delegates.contacts, PATIENCE);
            }
        }
        Audience::Nobody => {}
    }
    if let Err(fault) = &outcome
        && identity.may_exceed(arrivals.len())
        && !own.in_program
        && !job.preview
    {
        end_job(identity, job.launched, fault.kind as u8);
    }
    answer(own.local_rank).map(|placement| (placement, delegates.companions))
}

/// The ranks that come in time, in order.
fn gather(
    leader: &mut Leader,
    identity: &Identity,
    own: &Arrival,
    delegates: &mut Delegates,
) -> Vec<Arrival> {
    let mut arrivals = vec![own.clone()];
    if own.settings.topology.is_none() {
        // The others are still starting, so this costs the job nothing now.
        let _ = crate::node::live::read_cores();
    }
    let mut views = vec![own.view.clone()];
    let receive = |follower: &Arrival| {
        let errands = own.settings.topology.is_none() && !views.contains(&follower.view);
        views.extend(errands.then(|| follower.view.clone()));
        Reception { errands, hurry: follower.fault.is_some() }
    };
    let limit = if own.fault.is_some() { rendezvous::HURRY } else { own.settings.meet_timeout };
    match leader.gather(identity, identity.local_size, limit, receive) {
        Ok(followers) => arrivals.extend(followers.into_values().map(|follower| {
            delegates.lines.extend(follower.line.map(|line| (follower.message.view.clone(), line)));
            follower.message
        })),
        Err(error) => {
            arrivals[0].fault =
                Some(Fault::failed(format!("the node's ranks could not meet: {error}")))
        }
    }
    arrivals.sort_by_key(|arrival| arrival.local_rank);
    arrivals
}

fn warn_of_absent(own: &Arrival, absent: &[usize], tell: &mut dyn FnMut(Notice)) {
    if !absent.is_empty() {
        let (absent, limit) = (IdSet::from_iter(absent.iter().copied()), own.settings.meet_timeout);
        let cure = "start every rank through gpurun, or raise --meet-timeout";
        tell(Notice::Warning(&format!(
            "local rank {absent} did not arrive in {limit:?}, and the others go on; {cure}"
        )));
    }
}
