//! Listing the GPUs that a process can open.

use super::cards::{self, Card};
use super::level_zero::{LOADER, driver_file};
use super::sysman::{self, SysmanReading};
use crate::gpu::Inventory;
use crate::gpu::device_files::{check_access, render_file};
use crate::gpu::error::DeviceTrouble;
use crate::gpu::helper::{Helper, NoAnswer};
use crate::gpu::mask::{ZE, ZE_HIERARCHY};
use crate::node::{Gpu, Vendor};
use crate::sys::{elf, loader};
use crate::units::Mib;

/// Reads the GPUs. Integrated graphics on their own count only if Intel `is_chosen` by the user.
pub fn inventory(helper: &Helper, is_chosen: bool) -> Result<Inventory, DeviceTrouble> {
    let (cards, mut warnings) = cards::openable()?;
    if !is_chosen && cards.iter().all(Card::is_integrated) {
        let closed = cards::all().into_iter().filter(|card| !card.is_integrated());
        let mut troubles = closed.filter_map(|card| check_access(&render_file(card.minor)).err());
        return Err(troubles.next().unwrap_or(DeviceTrouble::NotLoaded));
    }
    let mut gpus: Vec<Gpu> = cards.iter().flat_map(Card::gpus).collect();
    match read_load(helper) {
        Ok(readings) => readings.iter().for_each(|reading| add_load(&mut gpus, reading)),
        Err(NoAnswer::TimedOut(limit)) => return Err(DeviceTrouble::TimedOut(limit)),
        Err(error) => {
            warnings.push(format!("free memory and load are unknown, since Sysman failed: {error}"))
        }
    }
    // A driver that knows the variable has its name in it.
    let is_old =
        || driver_file(&helper.env).is_some_and(|file| !elf::holds_text(&file, ZE_HIERARCHY));
    let is_always_composite = gpus.len() > cards.len() && is_old();
    Ok(Inventory {
        vendor: Vendor::Intel,
        gpus,
        warnings,
        is_always_composite,
        ..Inventory::default()
    })
}

fn read_load(helper: &Helper) -> Result<Vec<SysmanReading>, NoAnswer> {
    if loader::resolve(&helper.env, LOADER).is_none() {
        return Ok(Vec::new());
    }
    helper.ask(sysman::READ, "", |child| _ = child.env_remove(ZE).env_remove(sysman::OLD_SWITCH))
}

fn add_load(gpus: &mut [Gpu], reading: &SysmanReading) {
    let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.key().as_ref() == Some(&reading.key)) else {
        return;
    };
    (gpu.total, gpu.free, gpu.busy) = (reading.total.or(gpu.total), reading.free, reading.busy);
    // Only root sees other users' processes, so the memory in use stands for them.
    let used =
        reading.total.zip(reading.free).map(|(total, free)| Mib(total.0.saturating_sub(free.0)));
    gpu.unlisted = Some(used.unwrap_or_default());
}
