//! The places that a node's plan keeps for late ranks, and the server that hands them out.
//!
//! The planning rank becomes its program, so a process of its own does that. In a program that
//! calls the library, a thread does.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::options::Settings;
use crate::protocol::{RankPlacement, Reservation};
use crate::sys::command;
use crate::sys::process::ProcessId;
use crate::sys::sidecar::{self, SidecarAddress};
use crate::sys::signals::Signals;
use crate::sys::socket::{Channel, IO_TIMEOUT, Listener};

/// The server's role.
pub const RESERVATIONS: &str = "reservations";

/// How long places are kept after the other ranks have ended, if their launcher still runs.
const KEEP_TIME: Duration = Duration::from_secs(600);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// All that the server knows.
#[derive(Serialize, Deserialize)]
pub struct Reservations {
    /// By the local rank that has yet to come.
    pub placements: BTreeMap<usize, Option<RankPlacement>>,
    pub sidecars: Vec<(String, SidecarAddress)>,
    pub settings: Settings,
    pub namespace: u64,
    /// The ranks that came in time.
    pub present: Vec<ProcessId>,
    /// The process that started the ranks. None can come after its end.
    pub launcher: Option<ProcessId>,
}

impl Reservations {
    /// Starts serving them on `listener`.
    pub fn offer(self, listener: Listener, in_program: bool) -> io::Result<()> {
        if in_program {
            let serve = move || {
                // The program's signals are for its own threads.
                Signals::hold();
                self.serve(listener)
            };
            std::thread::Builder::new().spawn(serve).map(drop)
        } else {
            self.start_process(listener.into())
        }
    }

    fn start_process(&self, listener: OwnedFd) -> io::Result<()> {
        let input = command::memory_file_with(&serde_json::to_vec(self)?)?;
        sidecar::start_orphan(sidecar::own_command(RESERVATIONS).stdin(input).stdout(listener))
    }

    /// The rank may have to start sidecars anew. The next waits for that, and then joins them.
    fn hand_out(
        &mut self,
        placement: Option<RankPlacement>,
        mut channel: Channel,
    ) -> io::Result<()> {
        let (sidecars, settings) = (self.sidecars.clone(), self.settings.clone());
        channel.send(
            &Reservation { placement, sidecars, settings, namespace: self.namespace },
            IO_TIMEOUT,
        )?;
        if !self.sidecars.is_empty() {
            self.sidecars = channel.receive(self.settings.driver_timeout() * 2 + IO_TIMEOUT)?;
        }
        Ok(())
    }

    fn serve(mut self, listener: Listener) -> io::Result<()> {
        let mut last_running = Instant::now();
        while !self.placements.is_empty() {
            if let Some(mut channel) = listener.accept(Instant::now() + WATCH_INTERVAL)? {
                let Ok(local_rank) = channel.receive::<usize>(IO_TIMEOUT) else { continue };
                let Some(placement) = self.placements.remove(&local_rank) else {
                    // A rank has come a second time, so the job has gone on to its next command.
                    // The name must be free for a new rendezvous before that rank hears of it.
                    drop(listener);
                    break;
                };
                let _ = self.hand_out(placement, channel);
            }
            if sidecar::any_alive(&mut self.present) {
                last_running = Instant::now();
            } else if !self.launcher.is_some_and(ProcessId::is_alive)
                || last_running.elapsed() > KEEP_TIME
            {
                break;
            }
        }
        Ok(())
    }
}

/// The work of the server's process.
pub fn serve() -> io::Result<()> {
    sidecar::leave_launcher();
    let listener = Listener::from(io::stdout().as_fd().try_clone_to_owned()?);
    // The listener must close when it is dropped, and this is a second descriptor for it.
    // SAFETY: nothing is written to standard output in this process.
    unsafe { libc::close(libc::STDOUT_FILENO) };
    serde_json::from_reader::<_, Reservations>(io::stdin().lock())?.serve(listener)
}
