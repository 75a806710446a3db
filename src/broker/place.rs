//! A job's own place in line.
//!
//! Only the first waiter watches the GPUs, and it wakes any other that could start. Each of the
//! others only makes sure that the waiter before it is still there, so a long line costs little.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::folder::SharedFolder;
use super::store;
use super::ticket::{TicketName, WaitTicket, Waiter};
use crate::node::GpuKey;
use crate::sys::{Env, interrupt};

/// A place in line, which is given up when this is dropped.
pub struct PlaceInLine {
    path: PathBuf,
    folder: SharedFolder,
    name: TicketName,
    ticket: WaitTicket,
    file: File,
    bell: File,
    ahead: Option<WaiterAhead>,
}

/// The nearest earlier waiter with the same view.
struct WaiterAhead {
    waiter: Waiter,
    watched: Option<File>,
}

/// Why a waiter's sleep has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wakening {
    /// Another job has rung its bell.
    Rung,
    /// The time is up, or the waiter ahead has left.
    Otherwise,
}

impl PlaceInLine {
    /// Joins the line, as of the time when the job arrived.
    pub fn join(env: &Env, arrived: SystemTime, ticket: WaitTicket) -> io::Result<PlaceInLine> {
        let (path, name) = (store::folder(env).to_owned(), TicketName::new(arrived));
        let folder = SharedFolder::open_or_create(&path)?;
        let (file, bell) = post(&folder, &name, &ticket)?;
        Ok(PlaceInLine { path, folder, name, ticket, file, bell, ahead: None })
    }

    /// Shows the others that the job still waits, and finds the waiter ahead. A ticket that someone
    /// has cleared away is posted again.
    pub fn keep(&mut self) -> io::Result<()> {
        if self.file.metadata()?.nlink() == 0 {
            self.folder = SharedFolder::open_or_create(&self.path)?;
            self.name.remove_from(&self.folder);
            (self.file, self.bell) = post(&self.folder, &self.name, &self.ticket)?;
        }
        self.file.set_modified(SystemTime::now())?;

        if !self.ahead.as_ref().is_some_and(|ahead| ahead.waiter.is_still_there(&self.folder)) {
            let own = self.name.ticket();
            let earlier = self.folder.names().into_iter().rev().filter(|name| *name < own);
            self.ahead = self
                .first_with_own_view(earlier)
                .map(|waiter| WaiterAhead { watched: waiter.watch(&self.folder), waiter });
        }
        Ok(())
    }

    /// Tells the others which GPUs the job has collected.
    pub fn set_collected(&mut self, gpus: &[GpuKey]) -> io::Result<()> {
        self.ticket.demand.collected = gpus.to_vec();
        let draft = self.folder.write(&self.name.draft(), &serde_json::to_vec(&self.ticket)?)?;
        self.folder.rename(&self.name.draft(), &self.name.ticket())?;
        self.file = draft;
        Ok(())
    }

    fn first_with_own_view(&self, names: impl Iterator<Item = OsString>) -> Option<Waiter> {
        let mut waiters = names.filter_map(|name| Waiter::read(&self.folder, &name));
        waiters.find(|waiter| waiter.ticket.view == self.ticket.view)
    }

    /// Whether it falls to this job to watch the GPUs.
    pub fn is_watcher(&self) -> bool {
        self.ahead.is_none()
    }

    /// Wakes the waiter that would take over the watch, so that it learns how near the front it is.
    pub fn wake_deputy(&self) {
        let own = self.name.ticket();
        let later = self.folder.names().into_iter().filter(|name| *name > own);
        self.first_with_own_view(later).iter().for_each(|waiter| waiter.wake(&self.folder));
    }

    /// Sleeps for at most `limit`. The error is that a caller of the library has ended the wait.
    pub fn sleep(&mut self, limit: Duration) -> io::Result<Wakening> {
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            let slice =
                Timespec::try_from(interrupt::next_slice(deadline)?).map_err(io::Error::other)?;
            let mut watched = vec![PollFd::new(&self.bell, PollFlags::IN)];
            let ahead = self.ahead.as_ref().and_then(|ahead| ahead.watched.as_ref());
            watched.extend(ahead.map(|pipe| PollFd::new(pipe, PollFlags::empty())));
            match poll(&mut watched, Some(&slice)) {
                Ok(0) | Err(Errno::INTR) => {}
                Ok(_) if !watched[0].revents().is_empty() => {
                    let _ = self.bell.read(&mut [0; 4096]);
                    return Ok(Wakening::Rung);
                }
                Ok(_) => {
                    self.ahead = None;
                    break;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Wakening::Otherwise)
    }
}

impl Drop for PlaceInLine {
    /// The next waiter sees the bell close. The watcher has to be told, as others may now start.
    fn drop(&mut self) {
        self.name.remove_from(&self.folder);
        if !self.is_watcher() {
            let watcher = self.first_with_own_view(self.folder.names().into_iter());
            watcher.iter().for_each(|watcher| watcher.wake(&self.folder));
        }
    }
}

/// Makes the ticket and the bell.
fn post(folder: &SharedFolder, name: &TicketName, ticket: &WaitTicket) -> io::Result<(File, File)> {
    let file = folder.write(&name.ticket(), &serde_json::to_vec(ticket)?)?;
    let bell = folder.make_pipe(&name.bell()).inspect_err(|_| name.remove_from(folder))?;
    Ok((file, bell))
}
