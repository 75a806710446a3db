//! A rank's GPUs in its runtime's terms: its new mask, and their ordinals under it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mask::{self, Mask};
use super::view::DeviceView;
use crate::node::{GpuIndex, Ordinal, Uuid, Vendor};
use crate::options::IdForm;
use crate::sys::Env;
use crate::sys::command::Variable;

/// What a rank is to be shown.
#[derive(Clone, Copy)]
pub struct ExposureRequest<'a> {
    /// What it can open.
    pub view: DeviceView<'a>,
    /// The mask that it has come with.
    pub inherited: &'a Mask,
    /// How the new one is to name the GPUs.
    pub form: IdForm,
    /// Its own GPUs.
    pub own: &'a [GpuIndex],
    /// All that it is to see, in order.
    pub shown: &'a [GpuIndex],
    /// Whether it will be an MPS client.
    pub with_mps: bool,
}

/// One of a rank's own GPUs.
pub struct OwnGpu {
    /// Its index on the node.
    pub index: GpuIndex,
    /// Its UUID.
    pub uuid: Option<Uuid>,
}

/// What a rank's runtime will show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    /// Whose runtime it is.
    #[serde(default, skip_serializing_if = "Vendor::is_nvidia")]
    pub vendor: Vendor,
    /// The value of `CUDA_VISIBLE_DEVICES`, by which the first release's library knows for any
    /// vendor that the exposure is in force.
    pub mask: String,
    /// Whether it holds indices, which need `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    pub by_index: bool,
    /// For AMD and Intel, all their variables. One without a value is removed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) values: BTreeMap<String, Option<String>>,
    /// The GPUs in it.
    pub shown: Vec<GpuIndex>,
    /// For AMD and Intel, the entry that stands for each of those in a mask.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) entries: Vec<String>,
    /// The ordinals of the rank's own GPUs. Two tiles of a card may have the same.
    pub devices: Vec<Ordinal>,
    /// What the user should know about it.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Exposure {
    /// Whether it shows the rank's own GPUs in their order, and no others.
    pub fn shows_only_own(&self) -> bool {
        self.devices.iter().map(|ordinal| ordinal.0 as usize).eq(0..self.shown.len())
    }

    /// The value of the variable that names its GPUs.
    pub fn own_mask(&self) -> &str {
        self.value(self.vendor.mask_variable()).unwrap_or(&self.mask)
    }

    /// The variables that put it into effect.
    pub fn variables(&self) -> Vec<Variable> {
        if !self.vendor.is_nvidia() {
            let values = self.values.iter();
            return values
                .map(|(name, value)| (name.clone(), value.clone().map(Into::into)))
                .collect();
        }
        let mut variables = vec![(mask::CUDA.into(), Some(self.mask.clone().into()))];
        if self.by_index {
            variables.push((mask::CUDA_ORDER.into(), Some(mask::PCI_ORDER.into())));
        }
        variables
    }

    /// Whether an environment still has this mask.
    pub fn is_in_force(&self, env: &Env) -> bool {
        if self.vendor.is_nvidia() {
            return env.text(mask::CUDA).unwrap_or_default() == self.mask;
        }
        self.variables().iter().all(|(name, value)| env.raw(name) == value.as_deref())
    }

    /// The value that it gives one of AMD's or Intel's variables.
    pub(super) fn value(&self, name: &str) -> Option<&str> {
        self.values.get(name)?.as_deref()
    }

    /// Leaves out those of its variables that `--unset` names.
    pub(super) fn remove(&mut self, unset: &[String]) {
        self.values
            .iter_mut()
            .filter(|(name, _)| unset.contains(name))
            .for_each(|(_, value)| *value = None);
    }

    /// The entry of one of the GPUs that it shows.
    pub(super) fn entry(&self, gpu: GpuIndex) -> Option<String> {
        self.entries.get(self.shown.iter().position(|&shown| shown == gpu)?).cloned()
    }
}

/// The places of some GPUs in a list.
pub(super) fn ordinals(gpus: &[GpuIndex], list: &[GpuIndex]) -> Vec<Ordinal> {
    gpus.iter()
        .filter_map(|gpu| list.iter().position(|other| other == gpu))
        .map(|place| Ordinal(place as u32))
        .collect()
}
