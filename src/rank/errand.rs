//! What the host asks of guests that a device cgroup shows other GPUs than its own.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::arrival::Arrival;
use super::meeting::PATIENCE;
use super::survey::{self, Reading};
use crate::fault::Fault;
use crate::sys::socket::Channel;

#[derive(Serialize, Deserialize)]
enum Errand {
    ReadGpus { need_order: bool },
}

/// One guest for each device view that is not the host's.
#[derive(Default)]
pub struct Delegates(pub Vec<(String, Channel)>);

/// How long reading the GPUs may take: NVML, then CUDA in its place, then CUDA for its order.
pub fn reading_limit(arrival: &Arrival) -> Duration {
    arrival.settings.driver_timeout * 3 + PATIENCE
}

fn lost(error: std::io::Error) -> Fault {
    Fault::failed(format!(
        "a rank with GPUs of its own ended or hung before it could describe them ({error})"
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
        for (view, line) in &mut self.0 {
            line.send(&Errand::ReadGpus { need_order: need_order(view) }, PATIENCE)
                .map_err(lost)?;
        }
        let mut views =
            vec![(own.view.clone(), survey::read_gpus(&own.settings, need_order(&own.view)))];
        for (view, line) in &mut self.0 {
            views.push((view.clone(), line.receive(reading_limit(own)).map_err(lost)?));
        }
        Ok(views)
    }
}

/// A delegate's side: runs errands until the host hangs up.
pub fn serve(mut line: Channel, own: &Arrival, limit: Duration) {
    while let Ok(errand) = line.receive(limit) {
        // If the host has gone, the wait for its answer says so.
        let _ = match errand {
            Errand::ReadGpus { need_order } => {
                line.send(&survey::read_gpus(&own.settings, need_order), PATIENCE)
            }
        };
    }
}
