//! A waiting job's place in line, as other jobs find it.
//!
//! It is two entries of the shared folder. The ticket is a file whose name sorts by the time of
//! arrival. The bell is a named pipe, through which any user can wake the waiter.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::barrier::Blocker;
use super::claim::{FORMAT, distance_from_now};
use super::demand::Demand;
use super::folder::SharedFolder;
use crate::node::{Gpu, Node};
use crate::sys::process::{self, Activity};
use crate::sys::{self, stable_hash};

const TICKET_PREFIX: &str = ".wait-";
const TICKET_SUFFIX: &str = ".json";
const BELL_SUFFIX: &str = ".bell";
const DRAFT_SUFFIX: &str = ".new";

/// A waiter touches its ticket every few seconds. One that has not for this long is frozen or
/// gone, even if `/proc` cannot say so.
const SILENCE: Duration = Duration::from_secs(30);

fn is_silent(last_touched: SystemTime) -> bool {
    distance_from_now(last_touched) > SILENCE
}

/// What a waiter tells the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitTicket {
    format: u32,
    /// The PID namespace of its process.
    namespace: u64,
    /// Equal for waiters that see the same GPUs from inside the same claims. The first of them
    /// watches the node for all.
    pub view: u64,
    /// What it waits for.
    pub demand: Demand,
}

impl WaitTicket {
    /// For a job of this process.
    pub fn new(node: &Node, demand: Demand) -> WaitTicket {
        let gpus: Vec<_> = node.gpus.iter().map(Gpu::key).collect();
        let view = stable_hash(format!("{gpus:?} {:?}", demand.within).as_bytes());
        WaitTicket { format: FORMAT, namespace: process::namespace(), view, demand }
    }
}

/// The names of one waiter's entries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TicketName(String);

impl TicketName {
    pub fn new(arrived: SystemTime) -> TicketName {
        let nanos = arrived.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        TicketName(format!("{TICKET_PREFIX}{nanos:020}-{}", sys::random_name()))
    }

    fn arrived(&self) -> Option<SystemTime> {
        let (nanos, _) = self.0.strip_prefix(TICKET_PREFIX)?.split_once('-')?;
        Some(UNIX_EPOCH + Duration::from_nanos(nanos.parse().ok()?))
    }

    pub fn ticket(&self) -> OsString {
        format!("{}{TICKET_SUFFIX}", self.0).into()
    }

    pub fn bell(&self) -> OsString {
        format!("{}{BELL_SUFFIX}", self.0).into()
    }

    /// A ticket's next text, before it takes the ticket's place.
    pub fn draft(&self) -> OsString {
        format!("{}{DRAFT_SUFFIX}", self.0).into()
    }

    pub fn remove_from(&self, folder: &SharedFolder) {
        folder.remove(&self.draft());
        folder.remove(&self.bell());
        folder.remove(&self.ticket());
    }
}

/// A job that waits, and is neither stopped nor frozen.
#[derive(Clone, Debug)]
pub struct Waiter {
    pub(super) name: TicketName,
    /// The user who owns its ticket.
    pub uid: u32,
    /// When it joined the line.
    pub arrived: SystemTime,
    /// What it says.
    pub ticket: WaitTicket,
}

impl Waiter {
    /// The waiter, if this entry is the ticket of one. This user's ticket of a job that has ended is removed.
    pub(super) fn read(folder: &SharedFolder, entry: &OsStr) -> Option<Waiter> {
        let name = TicketName(entry.to_str()?.strip_suffix(TICKET_SUFFIX)?.to_owned());
        let arrived = name.arrived()?;
        let (bytes, metadata) = folder.read(entry).ok()?;
        let (uid, is_silent) = (metadata.uid(), is_silent(metadata.modified().ok()?));
        let ticket = serde_json::from_slice::<WaitTicket>(&bytes).ok();
        let known = ticket.filter(|ticket| ticket.format == FORMAT);
        let waiter = known.map(|ticket| Waiter { name: name.clone(), uid, arrived, ticket });

        let activity = match &waiter {
            Some(waiter) if waiter.can_be_seen() => waiter.ticket.demand.process.activity_as(uid),
            _ if is_silent => Activity::Ended,
            _ => Activity::Running,
        };
        if activity == Activity::Ended && uid == sys::uid() {
            name.remove_from(folder);
        }
        if activity == Activity::Running && !is_silent { waiter } else { None }
    }

    /// Whether it still waits. Every waiter asks this of another again and again, so it reads little.
    pub(super) fn is_still_there(&self, folder: &SharedFolder) -> bool {
        let process = self.ticket.demand.process;
        folder.modified(&self.name.ticket()).is_some_and(|time| !is_silent(time))
            && (!self.can_be_seen() || process.activity_as(self.uid) == Activity::Running)
    }

    /// Its process and user.
    pub fn blocker(&self) -> Blocker {
        Blocker { pid: self.ticket.demand.process.pid, uid: Some(self.uid) }
    }

    /// Whether its pid means the same to this process.
    pub fn can_be_seen(&self) -> bool {
        self.ticket.namespace == process::namespace()
    }

    pub(super) fn wake(&self, folder: &SharedFolder) {
        // Opened for reading too, so that writing cannot raise SIGPIPE.
        if let Ok(mut bell) = folder.open_pipe(&self.name.bell(), OFlags::RDWR) {
            let _ = bell.write(b"!");
        }
    }

    /// A descriptor that `poll` reports as soon as the waiter has left or died.
    pub(super) fn watch(&self, folder: &SharedFolder) -> Option<File> {
        folder.open_pipe(&self.name.bell(), OFlags::WRONLY).ok()
    }
}
