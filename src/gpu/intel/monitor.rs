//! Reading GPUs while a job runs. Load and power are the slopes of counters.

use std::cell::Cell;
use std::time::Instant;

use super::cards::{self, Card};
use super::level_zero::EngineTime;
use super::sysman::{Sysman, SysmanGpu, busy_between};
use crate::gpu::error::DeviceTrouble;
use crate::gpu::monitor::{GpuLimits, GpuProcesses, LoadReading, Monitor, MonitoredGpu};
use crate::node::GpuKey;
use crate::units::Mib;

/// The cards that this process can open.
pub struct IntelMonitor {
    cards: Vec<Card>,
    sysman: Option<Sysman>,
}

impl IntelMonitor {
    pub fn open() -> Result<IntelMonitor, DeviceTrouble> {
        Ok(IntelMonitor { cards: cards::openable()?.0, sysman: Sysman::open() })
    }
}

impl Monitor for IntelMonitor {
    fn gpu(&self, key: &GpuKey) -> Option<Box<dyn MonitoredGpu + '_>> {
        let mut tiles =
            self.cards.iter().flat_map(|card| (0..card.tiles()).map(move |tile| (card, tile)));
        let (card, tile) = tiles.find(|(card, tile)| GpuKey::at(card.address, *tile) == *key)?;
        let sysman = self
            .sysman
            .as_ref()
            .and_then(|sysman| Some((sysman, sysman.gpus.iter().find(|gpu| gpu.key == *key)?)));
        Some(Box::new(MonitoredTile {
            card,
            tile,
            sysman,
            times: Cell::default(),
            energy: Cell::default(),
        }))
    }
}

struct MonitoredTile<'a> {
    card: &'a Card,
    tile: u32,
    sysman: Option<(&'a Sysman, &'a SysmanGpu)>,
    /// The counters at the last reading.
    times: Cell<Option<Vec<EngineTime>>>,
    energy: Cell<Option<(Instant, f64)>>,
}

impl MonitoredTile<'_> {
    fn busy(&self) -> Option<f64> {
        let (sysman, gpu) = self.sysman?;
        let now = sysman.engine_times(gpu)?;
        busy_between(&self.times.replace(Some(now.clone()))?, &now)
    }

    fn used_memory(&self) -> Option<Mib> {
        let (sysman, gpu) = self.sysman?;
        let (total, free) = sysman.memory(gpu);
        Some(Mib(total?.0.saturating_sub(free?.0)))
    }

    /// That of the whole card.
    fn power_w(&self) -> Option<f64> {
        let joules = self.card.energy_j()?;
        let (then, before) = self.energy.replace(Some((Instant::now(), joules)))?;
        (joules >= before).then(|| (joules - before) / then.elapsed().as_secs_f64())
    }
}

impl MonitoredGpu for MonitoredTile<'_> {
    fn limits(&self) -> GpuLimits {
        GpuLimits { link_mbs: None, power_w: None, clock_mhz: self.card.top_clock_mhz(self.tile) }
    }

    fn load(&self) -> LoadReading {
        LoadReading {
            busy: self.busy(),
            used_memory: self.used_memory(),
            power_w: self.power_w(),
            clock_mhz: self.card.clock_mhz(self.tile),
            throttled_by: None,
            is_lost: false,
        }
    }

    fn processes(&self) -> Option<GpuProcesses> {
        None
    }
}
