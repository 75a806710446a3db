//! Intel's cards as `/sys` shows them, under the drivers xe and i915, and Intel's own i915 for GPU Max.

use std::path::{Path, PathBuf};

use crate::gpu::device_files::{
    DRM_FOLDER, gpus_on_bus, keep_openable, local_cpus, render_file, render_minor,
};
use crate::gpu::error::DeviceTrouble;
use crate::node::{DeviceMinor, Gpu, PciAddress, Vendor};
use crate::sys::{file_name, list_dir, read_number, read_value};
use crate::units::Mib;

/// Intel's number on the PCI bus.
pub const PCI_VENDOR: &str = "0x8086";
/// Every Intel processor has its graphics here.
const INTEGRATED: PciAddress = PciAddress::new(0, 0, 2, 0);

/// One card.
#[derive(Clone)]
pub struct Card {
    pub address: PciAddress,
    pub minor: DeviceMinor,
    /// Its PCI device's folder.
    device: PathBuf,
    /// Its `cardN` folder.
    drm: Option<PathBuf>,
}

/// How many of Intel's cards the PCI bus has, whatever the state of their driver.
pub fn on_bus() -> usize {
    gpus_on_bus(PCI_VENDOR).into_iter().filter(|&address| address != INTEGRATED).count()
}

/// The cards that the kernel has, in PCI order.
pub fn all() -> Vec<Card> {
    let folders = list_dir(DRM_FOLDER);
    let card = |render: &PathBuf| {
        let (minor, device) = (render_minor(render)?, render.join("device"));
        read_value(device.join("vendor")).filter(|vendor| vendor == PCI_VENDOR)?;
        let address = address_of(&device)?;
        let is_its_own = |folder: &&PathBuf| {
            is_numbered(folder, "card") && address_of(&folder.join("device")) == Some(address)
        };
        Some(Card { address, minor, device, drm: folders.iter().find(is_its_own).cloned() })
    };
    let mut cards: Vec<Card> = folders.iter().filter_map(card).collect();
    cards.sort_by_key(|card| card.address);
    cards
}

/// Those that this process can open, with warnings about those that are left out.
pub fn openable() -> Result<(Vec<Card>, Vec<String>), DeviceTrouble> {
    let mut cards = all();
    if cards.is_empty() {
        return Err(DeviceTrouble::NotLoaded);
    }
    let denied = keep_openable(&mut cards, |card| render_file(card.minor))?;
    let warning = |file| format!("a GPU is left out, since this user may not open {file}");
    Ok((cards, denied.iter().map(warning).collect()))
}

fn event_value(device: &Path, name: &str) -> Option<String> {
    let text = read_value(device.join("uevent"))?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

fn address_of(device: &Path) -> Option<PciAddress> {
    event_value(device, "PCI_SLOT_NAME")?.parse().ok()
}

fn is_numbered(path: &Path, prefix: &str) -> bool {
    file_name(path).strip_prefix(prefix).is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The entries of a folder such as `tile0` and `tile1`.
fn numbered(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    list_dir(folder).into_iter().filter(|path| is_numbered(path, prefix)).collect()
}

impl Card {
    pub fn is_integrated(&self) -> bool {
        self.address == INTEGRATED
    }

    /// i915 has a `gt` for each tile of a card, and a second for the media engines of some processors.
    pub fn tiles(&self) -> u32 {
        let of_xe = numbered(&self.device, "tile").len();
        let of_i915 = match &self.drm {
            Some(drm) if !self.is_integrated() => numbered(&drm.join("gt"), "gt").len(),
            _ => 0,
        };
        of_xe.max(of_i915).max(1) as u32
    }

    /// Its tiles, or itself, without the values that change.
    pub fn gpus(&self) -> Vec<Gpu> {
        let tiles = self.tiles();
        let bytes: Option<u64> =
            self.drm.as_ref().and_then(|drm| read_number(drm.join("lmem_total_bytes")));
        let card = Gpu {
            vendor: Vendor::Intel,
            name: self.model(),
            pci: Some(self.address),
            integrated: self.is_integrated(),
            minor: Some(self.minor),
            cpus: local_cpus(&self.device),
            numa: read_number(self.device.join("numa_node")),
            total: bytes.map(|bytes| Mib::from_bytes(bytes / u64::from(tiles))),
            unlisted: Some(Mib(0)),
            ..Gpu::default()
        };
        (0..tiles).map(|tile| Gpu { part: (tiles > 1).then_some(tile), ..card.clone() }).collect()
    }

    /// The kernel knows only a number, whose first digits give the family.
    fn model(&self) -> Option<String> {
        let id = event_value(&self.device, "PCI_ID")?.split_once(':')?.1.to_ascii_lowercase();
        let family = match id.get(..2)? {
            _ if self.is_integrated() => "Graphics",
            "0b" => "GPU Max",
            "56" | "e2" => "Arc",
            _ => "GPU",
        };
        Some(format!("Intel {family} {id}"))
    }

    /// A tile's clock now, in MHz.
    pub fn clock_mhz(&self, tile: u32) -> Option<f64> {
        self.frequency(tile, "act_freq")
    }

    /// The highest that it can have.
    pub fn top_clock_mhz(&self, tile: u32) -> Option<f64> {
        self.frequency(tile, "max_freq")
    }

    fn frequency(&self, tile: u32, name: &str) -> Option<f64> {
        match numbered(&self.device.join(format!("tile{tile}")), "gt").first() {
            Some(gt) => read_number(gt.join("freq0").join(name)),
            None => read_number(self.drm.as_ref()?.join(format!("gt/gt{tile}/rps_{name}_mhz"))),
        }
    }

    /// The energy that the whole card has used, in joules.
    pub fn energy_j(&self) -> Option<f64> {
        // Intel's own i915 has further folders, for the tiles.
        let is_cards = |folder: &PathBuf| {
            read_value(folder.join("name")).is_some_and(|name| !name.contains("_gt"))
        };
        let folder = list_dir(self.device.join("hwmon")).into_iter().find(is_cards)?;
        let read = |name| read_number::<f64>(folder.join(name));
        read("energy1_input").or_else(|| read("energy2_input")).map(|microjoules| microjoules / 1e6)
    }
}
