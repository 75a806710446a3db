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
    /// The number that one process passes to `cudaSetDevice`.
    Ordinal(u32), Copy
}
identifier! {
    /// The N of `/dev/nvidiaN`.
    DeviceMinor(u32), Copy
}
identifier! {
    /// `GPU-...` or `MIG-...`: the one name that is the same in every process.
    Uuid(String)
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
