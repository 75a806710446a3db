//! Asking for a placement: a rank joins its node's rendezvous, and leads or follows.

use std::io;
use std::time::Duration;

use crate::fault::Fault;
use crate::gpu::{ScanNeeds, read_gpus};
use crate::leader::{Answer, Audience, Notice, Notify, lead};
use crate::options::Settings;
use crate::plan::{MAX_RANKS, PlanError};
use crate::protocol::rendezvous::{self, FollowerEnd, Role};
use crate::protocol::{
    RankPlacement, RankRequest, Reservation, SidecarReply, ViewRequest, scan_time_limit,
};
use crate::site::Job;
use crate::sys::sidecar::Sidecar;
use crate::sys::socket::{Channel, IO_TIMEOUT};

/// How often a late rank starts over after finding the places of an earlier command.
const MAX_RETRIES: usize = 3;

/// Gets this rank's placement. The first rank of the node to come is the leader.
pub fn ask(job: &Job, mut request: RankRequest, notify: Notify) -> Result<Answer, Fault> {
    let identity = &job.identity;
    if identity.local_size > MAX_RANKS {
        request.fault = Some(Fault::failed(PlanError::TooManyRanks(identity.local_size)));
    }
    if identity.local_size == 1 {
        return lead(job, request, Audience::Nobody, notify);
    }
    // A dry run in one rank must not take part in the other ranks' real start.
    let topic = if job.preview { "preview" } else { "plan" };
    let join_limit = request.settings.meet_timeout + IO_TIMEOUT;
    let mut retries = 0;
    loop {
        let error = match rendezvous::join(identity, topic, &request, join_limit) {
            Ok(Role::Leader(socket)) => {
                return lead(job, request, Audience::Followers(socket), notify);
            }
            Ok(Role::Follower(socket)) => match follow(job, &request.settings, socket) {
                Ok(answer) => return answer,
                Err(error) => error,
            },
            Ok(Role::Late(mut channel)) => match fetch_reservation(&mut channel, &request) {
                Ok(reservation) => {
                    reservation.give_to(&mut request);
                    warn_of_lateness(&request, notify);
                    return lead(job, request, Audience::Server(channel), notify);
                }
                // The places were those of an earlier command, so a new rendezvous is due.
                Err(error) if rendezvous::leader_left(&error) && retries < MAX_RETRIES => {
                    retries += 1;
                    continue;
                }
                Err(error) => error,
            },
            Ok(Role::Repeat) => {
                warn_of_lateness(&request, notify);
                break;
            }
            Err(error) => error,
        };
        if request.fault.is_some() {
            break;
        }
        if !rendezvous::leader_left(&error) {
            let cause = rendezvous::describe(&error);
            request.fault =
                Some(Fault::failed(format!("the node's ranks could not meet: {cause}")));
            break;
        }
        // The survivors meet again, so that only one of them reports it.
        let cause = "the rank that was planning for this node ended before it could answer; \
                     if it crashed, gpurun doctor tests the driver";
        request.fault = Some(Fault::failed(cause));
    }
    lead(job, request, Audience::Nobody, notify)
}

/// How long the leader may take to answer.
fn answer_time_limit(settings: &Settings) -> Duration {
    settings.meet_timeout
        + settings.wait_for_gpu.unwrap_or_default()
        + scan_time_limit(settings) * 2
        + IO_TIMEOUT * 6
}

/// Waits for the leader's answer. The outer error is that none came.
fn follow(
    job: &Job,
    settings: &Settings,
    mut socket: FollowerEnd,
) -> io::Result<Result<Answer, Fault>> {
    let sidecars = match socket.channel.take() {
        Some(channel) => act_as_proxy(job, settings, channel),
        None => Vec::new(),
    };
    let answer: Result<RankPlacement, Fault> = socket.wait(answer_time_limit(settings))?;
    Ok(answer.map(|placement| Answer { placement, sidecars }))
}

/// Acts for the leader in this rank's device view, until the leader hangs up. Returns the sidecars
/// that it has started.
#[cold]
fn act_as_proxy(job: &Job, settings: &Settings, mut channel: Channel) -> Vec<Sidecar> {
    let mut sidecars = Vec::new();
    while let Ok(request) = channel.receive(answer_time_limit(settings)) {
        // If the leader has gone, the wait for its answer says so.
        let _ = match request {
            ViewRequest::ReadGpus { need_order, purpose } => {
                let needs = ScanNeeds { order: need_order, links: true };
                channel.send(&read_gpus(&job.env, settings, needs, purpose), IO_TIMEOUT)
            }
            ViewRequest::Start(spec) => {
                let started = Sidecar::start(spec);
                let reply: SidecarReply = match &started {
                    Ok(sidecar) => Ok(sidecar.address.clone()),
                    Err(error) => Err(error.to_string()),
                };
                sidecars.extend(started);
                channel.send(&reply, IO_TIMEOUT)
            }
        };
    }
    sidecars
}

#[cold]
fn fetch_reservation(channel: &mut Channel, request: &RankRequest) -> io::Result<Reservation> {
    let limit = answer_time_limit(&request.settings);
    channel.send(&request.local_rank, limit)?;
    channel.receive(limit)
}

fn warn_of_lateness(request: &RankRequest, notify: Notify) {
    let has_place = request.reservation.as_ref().is_some_and(|kept| kept.placement.is_some());
    let outcome = if has_place { "takes the place kept for it" } else { "is placed on its own" };
    let rank = request.local_rank;
    notify(Notice::Warning(&format!("local rank {rank} missed the others and {outcome}")));
}
