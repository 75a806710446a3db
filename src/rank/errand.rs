//! What the host asks of guests that a device cgroup shows other GPUs than its own.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::arrival::Arrival;
use super::meeting::PATIENCE;
use super::survey::{self, Reading};
use crate::fault::Fault;
use crate::mps::{Keeper, Order};
use crate::sys::socket::Channel;

#[derive(Serialize, Deserialize)]
enum Errand {
    ReadGpus { need_order: bool },
    StartMps(Order),
}

/// The ranks that act for each device view: the host for its own, and one guest for each other.
#[derive(Default)]
pub struct Delegates {
    /// Each guest's view and line.
    pub lines: Vec<(String, Channel)>,
    /// The keeper that the host started for its own view.
    pub keeper: Option<Keeper>,
}

/// How long reading the GPUs may take: a repair can ask the driver several times, and unpack a package.
pub fn reading_limit(arrival: &Arrival) -> Duration {
    arrival.settings.driver_timeout() * 8 + PATIENCE * 3
}

fn lost(error: std::io::Error) -> Fault {
    Fault::failed(format!(
        "a rank with GPUs of its own ended or hung before the job could start ({error})"
    ))
}

impl Delegates {
    /// Reads every view, all at the same time.
    pub fn read_gpus(
        &mut self,
        own: &Arrival,
        arrivals: &[Arrival],
    ) -> Result<Vec<(String, Reading)>, Fault> {
        let need_order = |view: &str| {
            arrivals.iter().any(|arrival| arrival.view == view && survey::needs_cuda_order(arrival))
        };
        for (view, line) in &mut self.lines {
            line.send(&Errand::ReadGpus { need_order: need_order(view) }, PATIENCE)
                .map_err(lost)?;
        }
        let mut views =
            vec![(own.view.clone(), survey::read_gpus(&own.settings, need_order(&own.view)))];
        for (view, line) in &mut self.lines {
            views.push((view.clone(), line.receive(reading_limit(own)).map_err(lost)?));
        }
        Ok(views)
    }

    /// Has an MPS daemon started in a view, and returns its folder.
    pub fn start_mps(&mut self, view: &str, order: &Order) -> Result<PathBuf, Fault> {
        let Some((_, line)) = self.lines.iter_mut().find(|(known, _)| known == view) else {
            return start(order, &mut self.keeper);
        };
        line.send(&Errand::StartMps(order.clone()), PATIENCE).map_err(lost)?;
        line.receive(order.limit + PATIENCE * 2).map_err(lost)?
    }
}

fn start(order: &Order, slot: &mut Option<Keeper>) -> Result<PathBuf, Fault> {
    let (keeper, folder) = Keeper::start(order)?;
    *slot = Some(keeper);
    Ok(folder)
}

/// A delegate's side: runs errands until the host hangs up. Returns the keeper, if it started one.
pub fn serve(mut line: Channel, own: &Arrival, limit: Duration) -> Option<Keeper> {
    let mut keeper = None;
    while let Ok(errand) = line.receive(limit) {
        // If the host has gone, the wait for its answer says so.
        let _ = match errand {
            Errand::ReadGpus { need_order } => {
                line.send(&survey::read_gpus(&own.settings, need_order), PATIENCE)
            }
            Errand::StartMps(order) => line.send(&start(&order, &mut keeper), PATIENCE),
        };
    }
    keeper
}
