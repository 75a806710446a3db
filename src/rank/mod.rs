//! One rank's way from its launcher to its program: work out who it is, meet the node's other
//! ranks, and get its part of their plan.

mod absent;
mod admission;
pub mod check;
mod environment;
mod expose;
mod lead;
mod leader;
mod mps;
mod mps_client;
mod mps_daemons;
mod placement;
mod planner_input;
mod rendezvous;
mod report;
mod request;
pub mod reservations;
pub mod supervise;
mod threads;
mod view_proxy;

use std::io;
use std::time::Duration;

use crate::check::Record;
use crate::fault::Fault;
use crate::node::Node;
use crate::plan::{MAX_RANKS, Plan, PlanError};
use crate::site::{Identity, Job};
use crate::sys::sidecar::Sidecar;
use crate::sys::socket::{Channel, IO_TIMEOUT};
use lead::{Audience, lead};
use rendezvous::Role;
use reservations::Reservation;

pub use admission::admit;
pub use environment::Environment;
pub use placement::{RankPlacement, inherited};
pub use planner_input::PlannerInput;
pub use request::RankRequest;

/// A node's plan, for showing.
pub struct Planned {
    /// The node.
    pub node: Node,
    /// The plan.
    pub plan: Plan,
    /// The local rank of each assignment.
    pub local_ranks: Vec<usize>,
    /// Whether the ranks are MPS clients.
    pub mps: bool,
    /// All that the user should know.
    pub warnings: Vec<String>,
}

/// News for the user. Only one rank of a node gets it, and before the others go on: once any rank
/// has exited with an error, the launcher may kill the one that was about to explain.
pub enum Notice<'a> {
    /// The node has its plan.
    Planned(&'a Planned),
    /// The node's ranks have tested their GPUs.
    Checked(&'a [Record]),
    /// gpurun is doing something that the user would want to know of.
    Note(&'a str),
    /// Something is amiss, and the job goes on.
    Warning(&'a str),
    /// The job cannot run.
    Failed(&'a Fault),
}

/// A rank's placement, with the sidecars that this rank has started.
type Answer = Result<(RankPlacement, Vec<Sidecar>), Fault>;

/// Gets this rank's placement. On a fault the command ends the whole job; the library leaves that to its caller.
pub fn place(
    identity: &Identity,
    job: &Job,
    mut own: RankRequest,
    notify: &mut dyn FnMut(Notice),
) -> Answer {
    if identity.local_size > MAX_RANKS {
        own.fault = Some(Fault::failed(PlanError::TooManyRanks(identity.local_size)));
    }
    let limit = own.settings.meet_timeout
        + own.settings.wait_for_gpu.unwrap_or_default()
        + view_proxy::scan_limit(&own) * 2
        + IO_TIMEOUT * 6;
    if identity.local_size == 1 {
        return lead(identity, job, own, Audience::Nobody, notify);
    }
    // A dry run in one rank must not take part in the other ranks' real start.
    let topic = if job.preview { "preview" } else { "plan" };
    let mut retries_left = 3;
    loop {
        let failure =
            match rendezvous::join(identity, topic, &own, own.settings.meet_timeout + IO_TIMEOUT) {
                Ok(Role::Leader(leader)) => {
                    return lead(identity, job, own, Audience::Followers(leader), notify);
                }
                Ok(Role::Follower(mut follower)) => {
                    let sidecars = follower
                        .channel
                        .take()
                        .map(|channel| view_proxy::serve(channel, &own, limit))
                        .unwrap_or_default();
                    match follower.wait::<Result<RankPlacement, Fault>>(limit) {
                        Ok(answer) => return answer.map(|placement| (placement, sidecars)),
                        Err(error) => error,
                    }
                }
                Ok(Role::Late(mut channel)) => match ask_for_place(&mut channel, identity, limit) {
                    Ok(reservation) => {
                        reservation.give_to(&mut own);
                        warn_of_lateness(&own, notify);
                        return lead(identity, job, own, Audience::Server(channel), notify);
                    }
                    // The places were those of an earlier command, so a new rendezvous is due.
                    Err(error) if rendezvous::leader_left(&error) && retries_left > 0 => {
                        retries_left -= 1;
                        continue;
                    }
                    Err(error) => error,
                },
                Ok(Role::Repeat) => {
                    warn_of_lateness(&own, notify);
                    break;
                }
                Err(error) => error,
            };
        let retry = own.fault.is_none() && rendezvous::leader_left(&failure);
        own.fault.get_or_insert_with(|| match retry {
            true => Fault::failed(
                "the rank that was planning for this node ended before it could answer",
            ),
            false => Fault::failed(format!(
                "the node's ranks could not meet: {}",
                rendezvous::describe(&failure)
            )),
        });
        // The survivors meet again, so that only one of them reports it.
        if !retry {
            break;
        }
    }
    lead(identity, job, own, Audience::Nobody, notify)
}

fn ask_for_place(
    channel: &mut Channel,
    identity: &Identity,
    limit: Duration,
) -> io::Result<Reservation> {
    channel.send(&identity.local_rank, limit)?;
    channel.receive(limit)
}

fn warn_of_lateness(own: &RankRequest, notify: &mut dyn FnMut(Notice)) {
    let has_place = own.reservation.as_ref().is_some_and(|kept| kept.placement.is_some());
    let outcome = if has_place { "takes the place kept for it" } else { "is placed on its own" };
    notify(Notice::Warning(&format!(
        "local rank {} missed the others and {outcome}",
        own.local_rank
    )));
}
