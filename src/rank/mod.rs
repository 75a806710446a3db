//! One rank's way from its launcher to its program: work out who it is, meet the node's other
//! ranks, and get its part of their plan.

mod abort;
mod absent;
mod admission;
mod arrival;
mod choices;
mod environment;
mod errand;
mod expose;
mod host;
mod identity;
mod meeting;
mod placement;
pub mod proof;
pub mod reservations;
pub mod resident;
mod sampling;
mod settings;
mod sharing;
mod survey;
mod threads;

use std::io;
use std::time::Duration;

pub use abort::end_job;
pub use admission::admit;
pub use arrival::{Arrival, Job};
pub use choices::{BindChoice, Expose, IdForm, Membind, MpsChoice, OmpThreads, ThreadShare};
pub use environment::Environment;
pub use identity::Identity;
pub use placement::{Placement, inherited};
pub use settings::{DriverSettings, Settings};
pub use survey::Survey;

use crate::check::Record;
use crate::fault::Fault;
use crate::node::Node;
use crate::plan::{MAX_RANKS, Plan, PlanError};
use crate::sys::IdSet;
use crate::sys::companion::Companion;
use crate::sys::process::Process;
use crate::sys::socket::{Channel, PATIENCE};
use errand::Delegates;
use meeting::{Host, Reception, Role};
use reservations::{Reservation, Reservations};

/// A node's plan, for showing.
pub struct Planned {
    /// The node.
    pub node: Node,
    /// The plan.
    pub plan: Plan,
    /// The local rank of each seat.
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

/// A rank's placement, with the companions that this rank has started.
type Answer = Result<(Placement, Vec<Companion>), Fault>;

/// Gets this rank's placement. On a fault the command ends the whole job; the library leaves that to its caller.
pub fn place(
    identity: &Identity,
    job: &Job,
    mut own: Arrival,
    tell: &mut dyn FnMut(Notice),
) -> Answer {
    if identity.local_size > MAX_RANKS {
        own.fault = Some(Fault::failed(PlanError::TooManyRanks(identity.local_size)));
    }
    let limit = own.settings.meet_timeout
        + own.settings.wait_for_gpu.unwrap_or_default()
        + errand::reading_limit(&own) * 2
        + PATIENCE * 6;
    if identity.local_size == 1 {
        return preside(identity, job, own, None, tell);
    }
    // A dry run in one rank must not take part in the other ranks' real start.
    let topic = if job.preview { "preview" } else { "plan" };
    let mut retries_left = 3;
    loop {
        let failure =
            match meeting::join(identity, topic, &own, own.settings.meet_timeout + PATIENCE) {
                Ok(Role::Host(host)) => return preside(identity, job, own, Some(host), tell),
                Ok(Role::Guest(mut guest)) => {
                    let companions = guest
                        .line
                        .take()
                        .map(|line| errand::serve(line, &own, limit))
                        .unwrap_or_default();
                    match guest.wait::<Result<Placement, Fault>>(limit) {
                        Ok(answer) => return answer.map(|placement| (placement, companions)),
                        Err(error) => error,
                    }
                }
                Ok(Role::Late(line)) => match ask_for_place(line, identity, limit) {
                    Ok(reservation) => {
                        reservation.give_to(&mut own);
                        warn_of_lateness(&own, tell);
                        break;
                    }
                    // The places were those of an earlier command, so a new meeting is due.
                    Err(error) if meeting::host_left(&error) && retries_left > 0 => {
                        retries_left -= 1;
                        continue;
                    }
                    Err(error) => error,
                },
                Ok(Role::Repeat) => {
                    warn_of_lateness(&own, tell);
                    break;
                }
                Err(error) => error,
            };
        let retry = own.fault.is_none() && meeting::host_left(&failure);
        own.fault.get_or_insert_with(|| match retry {
            true => Fault::failed(
                "the rank that was planning for this node ended before it could answer",
            ),
            false => Fault::failed(format!(
                "the node's ranks could not meet: {}",
                meeting::describe(&failure)
            )),
        });
        // The survivors meet again, so that only one of them reports it.
        if !retry {
            break;
        }
    }
    preside(identity, job, own, None, tell)
}

fn ask_for_place(
    mut line: Channel,
    identity: &Identity,
    limit: Duration,
) -> io::Result<Reservation> {
    line.send(&identity.local_rank, limit)?;
    line.receive(limit)
}

fn warn_of_lateness(own: &Arrival, tell: &mut dyn FnMut(Notice)) {
    let has_place = own.reservation.as_ref().is_some_and(|kept| kept.placement.is_some());
    let outcome = if has_place { "takes the place kept for it" } else { "is placed on its own" };
    tell(Notice::Warning(&format!(
        "local rank {} missed the others and {outcome}",
        own.local_rank
    )));
}

fn preside(
    identity: &Identity,
    job: &Job,
    own: Arrival,
    mut host: Option<Host>,
    tell: &mut dyn FnMut(Notice),
) -> Answer {
    let mut arrivals = vec![own.clone()];
    let contacts = own.reservation.iter().flat_map(|kept| kept.companions.clone()).collect();
    let mut delegates = Delegates { contacts, ..Delegates::default() };
    let mut absent = Vec::new();
    if let Some(host) = &mut host {
        if own.settings.topology.is_none() {
            // The others are still starting, so this costs the job nothing now.
            let _ = crate::node::live::read_cores();
        }
        let mut views = vec![own.view.clone()];
        let receive = |guest: &Arrival| {
            let errands = own.settings.topology.is_none() && !views.contains(&guest.view);
            views.extend(errands.then(|| guest.view.clone()));
            Reception { errands, hurry: guest.fault.is_some() }
        };
        let limit = if own.fault.is_some() { meeting::HURRY } else { own.settings.meet_timeout };
        match host.gather(identity, identity.local_size, limit, receive) {
            Ok(guests) => arrivals.extend(guests.into_values().map(|guest| {
                delegates.lines.extend(guest.line.map(|line| (guest.message.view.clone(), line)));
                guest.message
            })),
            Err(error) => {
                arrivals[0].fault =
                    Some(Fault::failed(format!("the node's ranks could not meet: {error}")))
            }
        }
        arrivals.sort_by_key(|arrival| arrival.local_rank);
        if arrivals.iter().all(|arrival| arrival.fault.is_none()) {
            let came: IdSet = arrivals.iter().map(|arrival| arrival.local_rank).collect();
            absent.extend((0..identity.local_size).filter(|&rank| !came.contains(rank as u32)));
            warn_of_absent(&own, &absent, tell);
        }
    }

    let placeholders = absent::placeholders(identity, job, &own, &arrivals, &absent);
    let outcome = host::decide(&own, &arrivals, placeholders, job, &mut delegates, tell);
    delegates.lines.clear();
    if let (Ok(placements), Some(listener)) =
        (&outcome, host.as_mut().and_then(|host| host.late.take()))
        && !job.preview
    {
        let launcher = identity.launcher_pid.unwrap_or(std::os::unix::process::parent_id());
        let reservations = Reservations {
            placements: absent.iter().map(|&rank| (rank, placements.get(&rank).cloned())).collect(),
            companions: delegates.contacts,
            settings: own.settings.clone(),
            present: arrivals.iter().map(|arrival| arrival.process).collect(),
            launcher: Process::read(launcher).map(|process| process.id),
        };
        if let Err(cause) = reservations.offer(listener, own.in_program) {
            tell(Notice::Warning(&format!("no place can be kept for late ranks: {cause}")));
        }
    }
    if let Err(fault) = &outcome {
        tell(Notice::Failed(fault));
    }
    let answer = |rank: usize| {
        outcome.as_ref().map(|placements| placements[&rank].clone()).map_err(Fault::clone)
    };
    if let Some(host) = host {
        host.answer(answer);
    }
    if let Some(fault) = outcome
        .as_ref()
        .err()
        .filter(|_| identity.may_exceed(arrivals.len()) && !own.in_program && !job.preview)
    {
        end_job(identity, job.launched, fault.kind as u8);
    }
    answer(own.local_rank).map(|placement| (placement, delegates.companions))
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
