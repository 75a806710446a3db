//! The names that a GPU goes by. Its numbers differ between NVML, CUDA and `/dev`, so each
//! numbering is a type of its own.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty) $(, $extra:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize $(, $extra)?)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

identifier! {
    /// A GPU's place in `gpurun topo`, which follows the PCI order.
    GpuIndex(usize), Copy
}
identifier! {
    /// The number that one process passes to `cudaSetDevice` or its like.
    Ordinal(u32), Copy
}
identifier! {
    /// The N of `/dev/nvidiaN`, or for another vendor of `/dev/dri/renderDN`.
    DeviceMinor(u32), Copy
}
identifier! {
    /// `GPU-...` or `MIG-...`.
    Uuid(String)
}
identifier! {
    /// The one name of a GPU that is the same in every process. For NVIDIA it is the UUID. An AMD
    /// card's partitions share one UUID and many cards have none, so other vendors' GPUs go by
    /// their address and part: `0000:05:00.0/3`.
    GpuKey(String)
}

impl GpuKey {
    /// The key of a part of a card. A card in one piece is its own part 0.
    pub fn at(card: PciAddress, part: u32) -> GpuKey {
        GpuKey(format!("{card}/{part}"))
    }

    /// Whether `text` is the address of its card, or of its own part of that.
    pub fn is_at(&self, text: &str) -> bool {
        let (Some(own), Some(named)) = (GpuAddress::parse(&self.0), GpuAddress::parse(text)) else {
            return false;
        };
        // HIP writes a partition's number in place of the function.
        let is_in_hips_form =
            named.card.first_function() == own.card && own.part == Some(named.card.function.into());
        match named.part {
            Some(_) => (own.card, own.part) == (named.card, named.part),
            None => own.card == named.card || is_in_hips_form,
        }
    }
}

/// A card or one part of it, as users write them: `0000:05:00.0` or `05:00.0/3`.
pub struct GpuAddress {
    card: PciAddress,
    part: Option<u32>,
}

impl GpuAddress {
    /// `None` for any other text.
    pub fn parse(text: &str) -> Option<GpuAddress> {
        let (card, part) = match text.split_once('/') {
            Some((card, part)) => (card, Some(part.parse().ok()?)),
            None => (text, None),
        };
        Some(GpuAddress { card: card.parse().ok()?, part })
    }
}

impl From<&Uuid> for GpuKey {
    fn from(uuid: &Uuid) -> GpuKey {
        GpuKey(uuid.0.clone())
    }
}

impl Uuid {
    /// From CUDA's binary form.
    pub fn from_bytes(bytes: [u8; 16]) -> Uuid {
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        Uuid(format!(
            "GPU-{}-{}-{}-{}-{}",
            &hex[..8],
            &hex[8..12],
            &hex[12..16],
            &hex[16..20],
            &hex[20..]
        ))
    }

    /// As AMD's runtime spells a card's unique id. A card without one has 0.
    pub fn of_amd(id: u64) -> Option<Uuid> {
        (id != 0).then(|| Uuid(format!("GPU-{id:016x}")))
    }

    /// Whether both name one device. CUDA's binary form does not tell `GPU-` from `MIG-`.
    pub fn same_device(&self, other: &Uuid) -> bool {
        self.0.get(4..).zip(other.0.get(4..)).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    }

    /// Whether it names a MIG slice.
    pub fn is_slice(&self) -> bool {
        self.starts_with("MIG-")
    }

    /// Whether `prefix` abbreviates it.
    pub fn starts_with(&self, prefix: &str) -> bool {
        self.0.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    }
}

/// A PCI address, ordered as `CUDA_DEVICE_ORDER=PCI_BUS_ID` orders GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// From its numbers.
    pub const fn new(domain: u32, bus: u8, device: u8, function: u8) -> PciAddress {
        PciAddress { domain, bus, device, function }
    }

    /// Its bus.
    pub fn bus(self) -> u8 {
        self.bus
    }

    /// Its function.
    pub fn function(self) -> u8 {
        self.function
    }

    /// Function 0 of the same device.
    pub fn first_function(self) -> PciAddress {
        PciAddress { function: 0, ..self }
    }

    /// The device's folder in `/sys`.
    pub fn sysfs_folder(self) -> PathBuf {
        Path::new("/sys/bus/pci/devices").join(self.to_string())
    }

    /// Whether it is on the first root bus, where integrated devices sit.
    pub fn is_integrated(self) -> bool {
        self.domain == 0 && self.bus == 0
    }
}

/// Text that is not a PCI address.
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a PCI address like 0000:3b:00.0")]
pub struct PciAddressError(String);

impl FromStr for PciAddress {
    type Err = PciAddressError;

    fn from_str(text: &str) -> Result<PciAddress, PciAddressError> {
        let parse = || {
            let (rest, function) = text.trim().rsplit_once('.')?;
            let mut parts = rest.rsplitn(3, ':');
            Some(PciAddress {
                function: u8::from_str_radix(function, 16).ok()?,
                device: u8::from_str_radix(parts.next()?, 16).ok()?,
                bus: u8::from_str_radix(parts.next()?, 16).ok()?,
                domain: u32::from_str_radix(parts.next().unwrap_or("0"), 16).ok()?,
            })
        };
        parse().ok_or_else(|| PciAddressError(text.to_owned()))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> String {
        address.to_string()
    }
}

impl TryFrom<String> for PciAddress {
    type Error = PciAddressError;

    fn try_from(text: String) -> Result<PciAddress, PciAddressError> {
        text.parse()
    }
}
