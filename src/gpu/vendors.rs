//! The table of vendors, and the choice of the one that a job uses.

use strum::VariantArray;

use super::amd::AmdStack;
use super::error::{DeviceTrouble, ScanError};
use super::intel::IntelStack;
use super::inventory::{GpuScan, Purpose, ScanNeeds, ScanRequest};
use super::nvidia::{self, DriverError, NvidiaStack};
use super::stack::GpuStack;
use crate::node::{Gpu, Node, Vendor};
use crate::options::Settings;
use crate::options::parse::choice;
use crate::sys::Env;
use crate::sys::command::quote;

/// Hands `--vendor` on to what runs inside a job, and stands for it where there are no options.
pub const VENDOR_VARIABLE: &str = "GPURUN_VENDOR";

/// A vendor's software.
pub fn stack(vendor: Vendor) -> &'static dyn GpuStack {
    match vendor {
        Vendor::Nvidia => &NvidiaStack,
        Vendor::Amd => &AmdStack,
        Vendor::Intel => &IntelStack,
    }
}

/// In a helper process: what to print for a question, unless it is unknown.
pub fn answer(env: &Env, question: &str) -> Option<String> {
    Vendor::VARIANTS.iter().find_map(|&vendor| stack(vendor).answer(env, question))
}

/// Has the driver start in the background, for a [`read_gpus`] that is to follow. Only NVIDIA's
/// takes long enough for that to matter.
pub fn start_driver(env: &Env, settings: &Settings) {
    let chosen = chosen_vendor(env, settings.driver.vendor);
    if settings.wants_gpus() && chosen.is_ok_and(|vendor| vendor.unwrap_or_default().is_nvidia()) {
        nvidia::start_nvml(env);
    }
}

/// Asks the driver for this process's GPUs.
///
/// Without `--vendor` they are NVIDIA's if it is there, so such a node looks at nothing else.
/// Otherwise they are those of the vendor with the most memory.
pub fn read_gpus(env: &Env, settings: &Settings, needs: ScanNeeds, purpose: Purpose) -> GpuScan {
    let chosen = chosen_vendor(env, settings.driver.vendor).map_err(DriverError::Other)?;
    let request = ScanRequest { env, settings, is_chosen: chosen.is_some(), needs, purpose };
    if let Some(vendor) = chosen {
        return stack(vendor).scan(&request);
    }
    let of_nvidia = NvidiaStack.scan(&request);
    match &of_nvidia {
        Err(error) if !error.is_hang() && !NvidiaStack.is_installed() => {
            without_nvidia(&request).unwrap_or(of_nvidia)
        }
        _ => of_nvidia,
    }
}

/// The best of the other vendors' scans, unless NVIDIA's failure says more.
fn without_nvidia(request: &ScanRequest) -> Option<GpuScan> {
    let others =
        Vendor::VARIANTS.iter().filter(|vendor| !vendor.is_nvidia()).map(|&vendor| stack(vendor));
    let present = others.filter(|stack| stack.is_installed() || stack.cards_on_bus() > 0);
    let best = present.map(|stack| stack.scan(request)).max_by_key(preference)?;
    if NvidiaStack.cards_on_bus() == 0 {
        return Some(best);
    }
    // A processor's own graphics must not hide that the driver of NVIDIA's cards is down.
    let mut found = best.ok().filter(|found| has_card(&found.gpus))?;
    found.warnings.push(format!(
        "this node has NVIDIA GPUs too, but their driver does not work here, so these are {}'s; choose with --vendor",
        found.vendor
    ));
    Some(Ok(found))
}

/// The vendor of the `option`, or else of [`VENDOR_VARIABLE`]. The error is a message.
pub fn chosen_vendor(env: &Env, option: Option<Vendor>) -> Result<Option<Vendor>, String> {
    let Some(value) = env.text(VENDOR_VARIABLE).filter(|_| option.is_none()) else {
        return Ok(option);
    };
    let unknown = |error| format!("{VENDOR_VARIABLE}={}: {error}", quote(value));
    choice(value.as_ref()).map(Some).map_err(unknown)
}

/// Any GPUs come before a driver that fails, and that before one that has nothing to show.
fn preference(scan: &GpuScan) -> (Option<(bool, u64)>, bool) {
    let is_empty = |error: &ScanError| {
        matches!(error.trouble(), Some(DeviceTrouble::NoDevice | DeviceTrouble::NotLoaded))
    };
    (scan.as_ref().ok().map(|found| weight(&found.gpus)), !scan.as_ref().is_err_and(is_empty))
}

fn has_card<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> bool {
    gpus.into_iter().any(|gpu| !gpu.integrated)
}

/// An integrated GPU counts main memory as its own, so cards come first.
fn weight<'a>(gpus: impl IntoIterator<Item = &'a Gpu> + Clone) -> (bool, u64) {
    let memory = gpus.clone().into_iter().filter_map(|gpu| gpu.total).map(|size| size.0).sum();
    (has_card(gpus), memory)
}

/// The vendor that a job uses on a saved node, by the same rule.
pub fn vendor_of_saved(node: &Node, settings: &Settings) -> Vendor {
    let of = |vendor: Vendor| node.gpus.iter().filter(move |gpu| gpu.vendor == vendor);
    let present = node.gpus.iter().map(|gpu| gpu.vendor);
    let best = || present.max_by_key(|&vendor| (vendor.is_nvidia(), weight(of(vendor))));
    settings.driver.vendor.or_else(best).unwrap_or_default()
}

/// The vendor that a job on this machine will probably use, for code that may not start a driver.
pub fn likely_vendor(env: &Env, option: Option<Vendor>) -> Vendor {
    let chosen = chosen_vendor(env, option).ok().flatten();
    let installed =
        || Vendor::VARIANTS.iter().copied().find(|&vendor| stack(vendor).is_installed());
    chosen.or_else(installed).unwrap_or_default()
}
