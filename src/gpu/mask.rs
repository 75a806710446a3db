//! The variables that hide GPUs from a process, for all vendors. A rank sends them to its leader,
//! which alone knows whose GPUs the node has.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::node::Vendor;
use crate::sys::Env;

/// NVIDIA's mask. HIP reads it too, unless it has its own.
pub const CUDA: &str = Vendor::Nvidia.mask_variable();
/// How the numbers in that count, on NVIDIA's GPUs.
pub const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
/// Its value for the PCI order.
pub const PCI_ORDER: &str = "PCI_BUS_ID";

/// AMD's first mask, which all its runtimes obey.
pub const ROCR: &str = Vendor::Amd.mask_variable();
/// HIP's mask, which counts what that one leaves.
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
/// The same for AMD's OpenCL.
pub const OPENCL: &str = "GPU_DEVICE_ORDINAL";

/// Intel's mask.
pub const ZE: &str = Vendor::Intel.mask_variable();
/// Whether it counts cards or tiles.
pub const ZE_HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";
/// Whether it counts an integrated GPU in PCI order, or last.
pub const ZE_PCI_ORDER: &str = "ZE_ENABLE_PCI_ID_DEVICE_ORDER";
/// SYCL's choice among the devices that the mask leaves.
pub const SYCL: &str = "ONEAPI_DEVICE_SELECTOR";

/// Each vendor's masks.
pub const MASKS: [&str; 4] = [CUDA, ROCR, HIP, ZE];
/// Those, and all the variables that change their meaning.
pub const VARIABLES: [&str; 9] =
    [CUDA, CUDA_ORDER, ROCR, HIP, OPENCL, ZE, ZE_HIERARCHY, ZE_PCI_ORDER, SYCL];

/// What a process's environment lets its runtime show.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mask {
    /// The value of [`CUDA`].
    pub value: Option<String>,
    /// Whether numbers in it follow the PCI order.
    pub pci_order: bool,
    /// The rest, which means nothing on NVIDIA's GPUs.
    pub others: OtherMasks,
    /// Whether the process is the program already, so that gpurun can change no variable.
    pub is_fixed: bool,
}

/// The part of a mask that is only for AMD and Intel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OtherMasks {
    /// The variables that are set.
    values: BTreeMap<String, String>,
    /// Those that the program is not to get.
    pub unset: Vec<String>,
    /// Set if the program will write one of the masks itself, with the value that it has here.
    pub programs_own: Option<String>,
    /// Whether the process will narrow its mask to its own GPUs, for the library's `set_mask`.
    pub will_narrow: bool,
    /// The scheduler's numbers for the GPUs that it has granted this task, if it may have written the mask.
    pub granted: Vec<usize>,
    /// The variables that an outer gpurun has written, whether or not they are still in force.
    pub outer: Option<BTreeMap<String, String>>,
}

impl OtherMasks {
    /// Whether there is nothing to tell.
    pub fn is_empty(&self) -> bool {
        *self == OtherMasks::default()
    }
}

/// A mask as it was meant.
pub struct MaskRepair {
    /// The new mask.
    pub mask: Mask,
    /// What is wrong with the old one.
    pub trouble: String,
    /// How to put that right at its source.
    pub fix: String,
}

impl Mask {
    /// The mask of a process that has yet to start its program.
    pub fn of(env: &Env) -> Mask {
        let mut mask = Mask::default();
        for name in VARIABLES {
            if let Some(value) = env.raw(name) {
                mask.set(name, Some(&value.to_string_lossy()));
            }
        }
        mask
    }

    /// The value of one of [`VARIABLES`], even if it is empty.
    pub fn get(&self, name: &str) -> Option<&str> {
        match name {
            CUDA => self.value.as_deref(),
            CUDA_ORDER => self.pci_order.then_some(PCI_ORDER),
            _ => self.others.values.get(name).map(String::as_str),
        }
    }

    /// Changes one of them.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        match (name, value) {
            (CUDA, _) => self.value = value.map(String::from),
            (CUDA_ORDER, _) => self.pci_order = value == Some(PCI_ORDER),
            (_, Some(value)) => _ = self.others.values.insert(name.into(), value.into()),
            (_, None) => _ = self.others.values.remove(name),
        }
    }

    /// The mask as an outer gpurun wrote it.
    pub(super) fn as_written(&self) -> Option<Mask> {
        let outer = self.others.outer.as_ref()?;
        let mut written = self.clone();
        MASKS.iter().for_each(|name| written.set(name, None));
        outer.iter().for_each(|(name, value)| written.set(name, Some(value)));
        Some(written)
    }

    /// Some of them, each with its value if it is set.
    pub(super) fn values(&self, names: &[&str]) -> BTreeMap<String, Option<String>> {
        names.iter().map(|&name| (name.into(), self.get(name).map(String::from))).collect()
    }

    /// Whether `--unset` keeps one of them from the program.
    pub fn will_lack(&self, name: &str) -> bool {
        self.others.unset.iter().any(|unset| unset == name)
    }

    /// Whether it, or an ordinal under it, means something else in CUDA's default order.
    pub fn needs_cuda_order(&self) -> bool {
        let has_numbers =
            |mask: &str| mask.split(',').any(|entry| leading_number(entry.trim()).is_some());
        !self.pci_order && self.value.as_deref().map_or(self.is_fixed, has_numbers)
    }
}

/// The number that an entry starts with. CUDA and Level Zero read `1gpu2` as 1, like `strtoul`.
pub fn leading_number(entry: &str) -> Option<usize> {
    let digits = entry.strip_prefix('+').unwrap_or(entry);
    digits[..digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len())].parse().ok()
}

/// The cause and the fix, for a mask that leaves none of `count` GPUs.
pub fn hides_all(name: &str, value: &str, count: usize) -> String {
    let gpus = match count {
        1 => "the only GPU, which is number 0".into(),
        _ => format!("all {count} GPUs, which are numbered from 0"),
    };
    format!("{name}='{value}' hides {gpus} here; unset or correct it")
}
