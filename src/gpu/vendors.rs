//! The table of vendors, and the choice of the one that a job uses.

use strum::VariantArray;

use super::amd::AmdStack;
use super::error::{DeviceTrouble, ScanError};
use super::intel::IntelStack;
use super::inventory::{GpuScan, Purpose, ScanRequest};
use super::nvidia::NvidiaStack;
use super::stack::GpuStack;
use crate::node::{Gpu, Node, Vendor};
use crate::options::Settings;
use crate::sys::Env;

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

/// Asks the driver for this process's GPUs; for CUDA's order too if a mask depends on it.
///
/// Without `--vendor` they are NVIDIA's if it is there, so such a node looks at nothing else.
/// Otherwise they are those of the vendor with the most memory.
pub fn read_gpus(env: &Env, settings: &Settings, need_order: bool, purpose: Purpose) -> GpuScan {
    let request = ScanRequest { env, settings, need_order, purpose };
    if let Some(vendor) = settings.driver.vendor {
        return stack(vendor).scan(&request);
    }
    let of_nvidia = NvidiaStack.scan(&request);
    let Err(error) = &of_nvidia else { return of_nvidia };
    if error.is_hang() || NvidiaStack.is_installed() {
        return of_nvidia;
    }
    let others = Vendor::VARIANTS.iter().filter(|vendor| !vendor.is_nvidia());
    let mut scans: Vec<GpuScan> = others
        .filter(|&&vendor| stack(vendor).is_installed())
        .map(|&vendor| stack(vendor).scan(&request))
        .collect();
    // A processor's own graphics must not hide that the driver of NVIDIA's cards is down.
    if NvidiaStack.has_cards() {
        scans.retain(|scan| scan.as_ref().is_ok_and(|found| has_card(&found.gpus)));
    }
    scans.into_iter().max_by_key(preference).unwrap_or(of_nvidia)
}

/// Any GPUs come before a driver that fails, and that before one that has nothing to show.
fn preference(scan: &GpuScan) -> (Option<(bool, u64)>, bool) {
    let is_empty = |error: &ScanError| error.trouble() == Some(&DeviceTrouble::NoDevice);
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
pub fn likely_vendor(chosen: Option<Vendor>) -> Vendor {
    let installed =
        || Vendor::VARIANTS.iter().copied().find(|&vendor| stack(vendor).is_installed());
    chosen.or_else(installed).unwrap_or_default()
}
