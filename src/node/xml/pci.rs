//! What a PCI device is, by its class and its vendor.

use super::tree::XmlObject;
use crate::node::PciAddress;

pub const NVIDIA: u16 = 0x10de;
const AMD: u16 = 0x1002;
const INTEL: u16 = 0x8086;

/// ATI chips that serve as a board's console: Rage XL, Radeon 7000 and ES1000.
const CONSOLE_CHIPS: [u16; 4] = [0x4752, 0x5159, 0x515e, 0x5969];

/// `pci_type="0302 [10de:1db1] [10de:1212] a1"`.
pub struct PciType {
    pub class: u16,
    pub vendor: u16,
    device: u16,
}

impl PciType {
    pub fn of(object: &XmlObject) -> Option<PciType> {
        let fields =
            object.get("pci_type")?.split([' ', '[', ']', ':']).filter(|field| !field.is_empty());
        let mut numbers = fields.map(|field| u16::from_str_radix(field, 16).ok());
        Some(PciType {
            class: numbers.next()??,
            vendor: numbers.next()??,
            device: numbers.next()??,
        })
    }

    pub fn is_gpu(&self, address: PciAddress) -> bool {
        let display = self.class >> 8 == 0x03;
        match self.vendor {
            NVIDIA => display,
            // The MI300 series has the class "processing accelerator".
            AMD => (display && !CONSOLE_CHIPS.contains(&self.device)) || self.class == 0x1200,
            INTEL => display && !address.is_integrated(),
            _ => false,
        }
    }
}
