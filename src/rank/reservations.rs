//! The places that a node's plan keeps for late ranks, and the server that hands them out.
//!
//! The planning rank becomes its program, so a process of its own does that. In a program that
//! calls the library, a thread does.

use std::collections::BTreeMap;
use std::io::{self, Seek};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::RankPlacement;
use super::request::RankRequest;
use crate::node::{GpuIndex, Node};
use crate::options::{MpsChoice, Settings};
use crate::plan::{Bind, Neighbours, Policy, RankResources, plan};
use crate::sys::process::ProcessId;
use crate::sys::sidecar::{self, SidecarAddress};
use crate::sys::signals::Signals;
use crate::sys::socket::{Channel, IO_TIMEOUT, Listener};
use crate::sys::{command, reason};

/// The server's role.
pub const RESERVATIONS: &str = "reservations";

/// How long places are kept after the other ranks have ended, if their launcher still runs.
const KEEP_TIME: Duration = Duration::from_secs(600);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// What a late rank is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    /// What the plan gave it, if it could be planned for.
    pub placement: Option<RankPlacement>,
    /// The job's sidecars, each with the device view that it serves.
    #[serde(rename = "companions")]
    pub sidecars: Vec<(String, SidecarAddress)>,
    /// The options that the plan was made with.
    pub settings: Settings,
    /// The PID namespace in which the sidecars look for ranks.
    pub namespace: u64,
}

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
    /// Starts serving them on `listener`. The error is the cause.
    pub fn offer(self, listener: Listener, in_program: bool) -> Result<(), String> {
        let started = if in_program {
            let serve = move || {
                // The program's signals are for its own threads.
                Signals::hold();
                self.serve(listener)
            };
            std::thread::Builder::new().spawn(serve).map(drop)
        } else {
            self.start_process(listener.into())
        };
        started.map_err(|error| reason(&error))
    }

    fn start_process(&self, listener: OwnedFd) -> io::Result<()> {
        let mut input = command::memory_file()?;
        io::Write::write_all(&mut input, &serde_json::to_vec(self)?)?;
        input.rewind()?;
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

impl Reservation {
    /// Gives it to a rank, unless that has come with other options than the plan was made for.
    pub fn give_to(mut self, request: &mut RankRequest) {
        if self.settings.disagreement(&request.settings).is_some() {
            return;
        }
        if self.namespace != request.namespace && !self.sidecars.is_empty() {
            self.sidecars.clear();
            request.warnings.push(
                "this late rank is in a PID namespace of its own, so it cannot share the job's MPS \
                 daemon or sampler; put gpurun before the container command"
                    .into(),
            );
        }
        if self.uses_mps() && request.settings.mps == MpsChoice::Auto {
            request.settings.mps = MpsChoice::On;
        }
        request.reservation = Some(Box::new(self));
    }

    fn uses_mps(&self) -> bool {
        self.placement.as_ref().is_some_and(|placement| placement.mps.is_some())
    }

    /// Narrows the late rank's own plan to its place, as far as the rank can really use that.
    pub fn steer(
        &self,
        node: &Node,
        others: &Neighbours,
        rank: &mut RankResources,
        policy: &mut Policy,
    ) {
        policy.allocated = false;
        let Some(kept) = &self.placement else { return };
        let is_kept = |index: &GpuIndex| {
            let uuid = &node.gpu(*index).uuid;
            kept.gpus.iter().any(|gpu| gpu.uuid == *uuid && (uuid.is_some() || gpu.index == *index))
        };
        let gpus: Vec<GpuIndex> = rank.gpus.iter().copied().filter(is_kept).collect();
        policy.shares_server |= self.uses_mps();
        let on_kept = Policy { only: Some(gpus), cpu_fallback: false, ..policy.clone() };
        if plan(node, std::slice::from_ref(rank), &on_kept, others).is_ok() {
            policy.only = on_kept.only;
        }
        let cpus = match policy.bind {
            Bind::Deal => kept.cpus.clone(),
            Bind::Narrow => kept.cpus.intersection(&rank.cpus),
            Bind::None => return,
        };
        if !cpus.is_empty() {
            rank.cpus = cpus;
        }
    }

    /// Corrects what a plan for one rank cannot know: how many share its GPU and its CPU quota.
    pub fn complete(&self, placement: &mut RankPlacement) {
        let Some(kept) = &self.placement else { return };
        placement.threads = placement.threads.min(kept.threads);
        if kept.gpus.iter().map(|gpu| &gpu.uuid).eq(placement.gpus.iter().map(|gpu| &gpu.uuid)) {
            placement.sharers = kept.sharers;
        }
    }
}
