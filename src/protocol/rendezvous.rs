//! How the ranks of one node meet: whoever binds the launch's socket first is the leader, and the
//! others are its followers.
//!
//! A follower hands in its message and waits for a ticket. While the leader has descriptors to spare,
//! it keeps the follower on the line, and the ticket comes only with the answer, so that the follower
//! wakes once. After that a ticket names a second socket, in whose backlog the follower waits. So the
//! leader gets by with a handful of descriptors however many ranks there are, and the followers still
//! notice at once if it dies.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::site::Identity;
use crate::sys::socket::{Channel, IO_TIMEOUT, Listener, frame};
use crate::sys::{self, CpuSet, affinity, command, interrupt};

/// The version of the protocol. Ranks find each other only if theirs is the same, so it changes
/// only if a message has to change in a way that an older release cannot read.
const VERSION: &str = "0.1.0";

/// Another user can take any name first, so there are spare ones.
const NAMES: usize = 8;

/// What a rank turned out to be.
pub enum Role {
    /// It plans for the node.
    Leader(LeaderEnd),
    /// It waits for the leader.
    Follower(FollowerEnd),
    /// The rendezvous is over. This leads to whoever keeps the late ranks' places.
    Late(Channel),
    /// The rendezvous has this rank already.
    Repeat,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Ticket {
    /// Wait at this socket; a proxy first serves the leader's requests.
    Wait {
        at: String,
        #[serde(rename = "errands")]
        is_proxy: bool,
    },
    /// The answer follows on this connection. Only a follower that has offered to stay gets this.
    Stay,
    Repeat,
}

/// The leader's side.
pub struct LeaderEnd {
    /// The name of the socket for late ranks.
    late_name: String,
    requests: Option<Listener>,
    answers: Listener,
    answers_name: String,
    /// Where late ranks wait, if some rank has not come.
    pub late: Option<Listener>,
    /// The local ranks that will call `answers`.
    waiting: BTreeSet<usize>,
    /// Those that have stayed on the line, in the order in which they are to be answered.
    staying: Vec<Staying>,
}

/// A follower that waits for its answer on its first connection.
struct Staying {
    local_rank: usize,
    channel: Channel,
    /// The CPUs to bind it to before it wakes.
    cpus: Option<CpuSet>,
}

/// What the leader makes of a follower's message.
#[derive(Clone, Copy, Default)]
pub struct Reception {
    /// Keep a channel open to it.
    pub is_proxy: bool,
    /// It can wait for its answer on the connection that it has.
    pub can_stay: bool,
    /// The outcome is settled, so wait only briefly for the rest.
    pub fail_fast: bool,
}

/// A follower's side.
pub struct FollowerEnd {
    local_rank: usize,
    answer: AnswerPlace,
    /// Open if this follower is the proxy for its device view, until the leader hangs up.
    pub channel: Option<Channel>,
}

/// Where a follower gets its answer.
enum AnswerPlace {
    Connection(Channel),
    /// The same, after a [`Ticket::Stay`] that is still to come.
    ConnectionAfterTicket(Channel),
    Socket(String),
}

/// Joins the node's rendezvous on `topic`. A follower hands in `message` and waits up to `limit` for its ticket.
pub fn join(
    identity: &Identity,
    topic: &str,
    message: &impl Serialize,
    limit: Duration,
) -> io::Result<Role> {
    let stem = socket_stem(identity, topic);
    let late_name = format!("{stem}/late");
    let message = frame(&(identity.local_rank, message))?;
    for name in (0..NAMES).map(|spare| format!("{stem}/{spare}")) {
        // A name that stays taken and never answers is a stranger's.
        let outcome = command::poll(Duration::from_secs(2), || {
            match interrupt::suspended(|| try_join(identity, &name, &late_name, &message, limit)) {
                Err(error) if leader_left(&error) => None,
                outcome => Some(outcome),
            }
        });
        match outcome {
            Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied => {}
            Some(outcome) => return outcome,
            None => {}
        }
    }
    Err(io::Error::other("another user holds all its socket names"))
}

/// How the names of a rendezvous's sockets start. Every release must compute the same.
pub(super) fn socket_stem(identity: &Identity, topic: &str) -> String {
    let size = identity.local_size as u64;
    let launch = [identity.launch.as_bytes(), &[0xff], &size.to_le_bytes()].concat();
    format!("gpurun-{VERSION}/{}/{:016x}/{topic}", sys::uid(), sys::stable_hash(&launch))
}

/// Whether the other end has gone, or was not there yet.
pub fn leader_left(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

fn try_join(
    identity: &Identity,
    name: &str,
    late_name: &str,
    message: &[u8],
    limit: Duration,
) -> io::Result<Role> {
    // All ranks but one find a leader, so that is tried first.
    let mut channel = match Channel::connect(name, limit) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => match Listener::bind(name)? {
            Some(requests) => return as_first_to_come(requests, name, late_name),
            None => Channel::connect(name, limit)?,
        },
        connection => connection?,
    };
    channel.send_frames(message, limit)?;
    let follower = |answer, channel| {
        Role::Follower(FollowerEnd { local_rank: identity.local_rank, answer, channel })
    };
    match channel.receive(limit) {
        Ok(Ticket::Wait { at, is_proxy }) => {
            Ok(follower(AnswerPlace::Socket(at), is_proxy.then_some(channel)))
        }
        Ok(Ticket::Stay) => Ok(follower(AnswerPlace::Connection(channel), None)),
        Ok(Ticket::Repeat) => Ok(Role::Repeat),
        Err(error) if was_taken(&channel, &error) => {
            Ok(follower(AnswerPlace::ConnectionAfterTicket(channel), None))
        }
        Err(error) => Err(error),
    }
}

/// Whether a leader that has sent no ticket has read our message, so that we are its follower. It
/// then takes long, or has died. Linux resets a connection that is closed with a message unread.
fn was_taken(channel: &Channel, error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::UnexpectedEof)
        && !channel.has_unread()
}

/// The role of the rank that holds the socket called `name`.
fn as_first_to_come(requests: Listener, name: &str, late_name: &str) -> io::Result<Role> {
    if let Ok(channel) = Channel::connect(late_name, Duration::ZERO) {
        return Ok(Role::Late(channel));
    }
    let answers_name = format!("{name}/{}", sys::random_name());
    let answers = Listener::bind(&answers_name)?.ok_or(ErrorKind::PermissionDenied)?;
    Ok(Role::Leader(LeaderEnd {
        late_name: late_name.to_owned(),
        requests: Some(requests),
        answers,
        answers_name,
        late: None,
        waiting: BTreeSet::new(),
        staying: Vec::new(),
    }))
}

impl LeaderEnd {
    /// Hands `receive` the other ranks' messages, each with its local rank, until `expected` ranks are
    /// there, ours included, or `limit` has passed. Returns the channels to the proxies among them.
    pub fn gather<M: DeserializeOwned>(
        &mut self,
        identity: &Identity,
        expected: usize,
        limit: Duration,
        mut receive: impl FnMut(usize, M) -> Reception,
    ) -> io::Result<BTreeMap<usize, Channel>> {
        let (mut followers, mut proxies) = (BTreeSet::new(), BTreeMap::new());
        let Some(requests) = self.requests.take() else { return Ok(proxies) };
        let mut deadline = Instant::now() + limit;
        while followers.len() + 1 < expected {
            let Some(mut channel) = requests.accept(deadline)? else {
                self.late = Listener::bind(&self.late_name)?;
                break;
            };
            let Ok((rank, message)) =
                interrupt::suspended(|| channel.receive::<(usize, M)>(IO_TIMEOUT))
            else {
                continue;
            };
            if rank == identity.local_rank || rank >= identity.local_size || !followers.insert(rank)
            {
                let _ = channel.send(&Ticket::Repeat, IO_TIMEOUT);
                continue;
            }
            let Reception { is_proxy, can_stay, fail_fast } = receive(rank, message);
            if fail_fast {
                deadline = deadline.min(Instant::now() + FAIL_FAST_TIMEOUT);
            }
            // A follower that has died by now shows when it is asked for something.
            if can_stay && !is_proxy && channel.is_cheap_to_keep() {
                self.staying.push(Staying { local_rank: rank, channel, cpus: None });
                continue;
            }
            let _ =
                channel.send(&Ticket::Wait { at: self.answers_name.clone(), is_proxy }, IO_TIMEOUT);
            self.waiting.insert(rank);
            if is_proxy {
                proxies.insert(rank, channel);
            }
        }
        Ok(proxies)
    }

    /// Says where the followers that have stayed are to run: on the CPUs that `cpus_of` gives for
    /// their local ranks. Each is bound there before it is answered, so that it does not wake on the
    /// CPU on which the leader has yet to answer the others. This only saves time: each also binds
    /// itself, and reports it if that fails.
    pub fn assign_cpus<'a>(&mut self, cpus_of: impl Fn(usize) -> Option<&'a CpuSet>) {
        for follower in &mut self.staying {
            follower.cpus = cpus_of(follower.local_rank).cloned();
        }
        let here = affinity::current_cpu();
        self.staying.sort_by_key(|follower| {
            follower.cpus.as_ref().is_none_or(|cpus| here.is_some_and(|cpu| cpus.contains(cpu)))
        });
    }

    /// Hands each follower the answer for its local rank, also if gathering them was cut short.
    pub fn answer<A: Serialize>(mut self, answer: impl Fn(usize) -> A) {
        // A follower that has died is its launcher's to report.
        interrupt::suspended(|| {
            for Staying { local_rank, channel, cpus } in &mut self.staying {
                if let Some(cpus) = cpus
                    && let Some(pid) = channel.peer_pid()
                {
                    let _ = affinity::bind_thread(pid, cpus);
                }
                if let (Ok(ticket), Ok(answer)) =
                    (frame(&Ticket::Stay), frame(&answer(*local_rank)))
                {
                    let _ = channel.send_frames(&[ticket, answer].concat(), IO_TIMEOUT);
                }
            }
            while !self.waiting.is_empty() {
                let Ok(Some(mut channel)) = self.answers.accept(Instant::now() + IO_TIMEOUT) else {
                    break;
                };
                if let Some(rank) =
                    channel.receive(IO_TIMEOUT).ok().filter(|rank| self.waiting.remove(rank))
                {
                    let _ = channel.send(&answer(rank), IO_TIMEOUT);
                }
            }
        })
    }
}

/// How long a rendezvous that can only fail waits for the remaining ranks, to spare them a message each.
pub const FAIL_FAST_TIMEOUT: Duration = Duration::from_secs(3);

impl FollowerEnd {
    /// Waits for the leader's answer.
    pub fn wait<A: DeserializeOwned>(self, limit: Duration) -> io::Result<A> {
        match self.answer {
            AnswerPlace::Connection(mut channel) => channel.receive(limit),
            AnswerPlace::ConnectionAfterTicket(mut channel) => {
                channel.receive::<Ticket>(limit)?;
                channel.receive(limit)
            }
            AnswerPlace::Socket(name) => {
                let mut channel = Channel::connect(&name, limit)?;
                channel.send(&self.local_rank, limit)?;
                channel.receive(limit)
            }
        }
    }
}

/// A failed call to the leader, in a user's words.
pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock => "the rank that plans for the node does not answer".into(),
        _ => sys::reason(error),
    }
}
