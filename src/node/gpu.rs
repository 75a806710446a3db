//! One GPU of a node.

use serde::{Deserialize, Serialize};

use super::{DeviceMinor, GpuKey, PciAddress, Uuid, Vendor};
use crate::sys::CpuSet;
use crate::units::Mib;

/// A GPU: a whole card, or one MIG slice, partition or tile of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Who made it.
    #[serde(default, skip_serializing_if = "Vendor::is_nvidia")]
    pub vendor: Vendor,
    /// Its UUID. Only NVIDIA gives every GPU one of its own; see [`Gpu::key`].
    pub uuid: Option<Uuid>,
    /// Its model.
    pub name: Option<String>,
    /// Its compute capability, major and minor.
    pub capability: Option<(u32, u32)>,
    /// The PCI address of its card.
    pub pci: Option<PciAddress>,
    /// Set for a partition of an AMD card or a tile of an Intel card: its number on that card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<u32>,
    /// Where AMD's runtime counts it among the node's GPUs. Unset, that is the PCI order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<u32>,
    /// Whether it is a part of the processor, and uses main memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub integrated: bool,
    /// Its device file.
    pub minor: Option<DeviceMinor>,
    /// The CPUs next to it.
    pub cpus: Option<CpuSet>,
    /// That list as a file spelled it, where that is not the normal form.
    pub cpus_as_written: Option<String>,
    /// The NUMA node of the CPUs next to it; never the node of its own memory.
    pub numa: Option<u32>,
    /// Its free memory.
    pub free: Option<Mib>,
    /// All its memory.
    pub total: Option<Mib>,
    /// The part of that which the driver keeps for itself, if it says.
    #[serde(default)]
    pub reserved: Option<Mib>,
    /// Its utilisation in percent.
    pub busy: Option<u32>,
    /// Who may use it.
    pub mode: ComputeMode,
    /// The processes that compute on it.
    pub processes: Vec<GpuProcess>,
    /// Set if the driver does not list those processes: the memory that they hold.
    #[serde(default)]
    pub unlisted: Option<Mib>,
    /// Set for a MIG slice.
    pub slice: Option<Slice>,
}

/// How many processes a GPU admits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ComputeMode {
    /// Any number.
    #[default]
    #[serde(alias = "default")]
    Shared,
    /// One, which may be an MPS server.
    Exclusive,
    /// None.
    Prohibited,
}

/// A process with a context on a GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuProcess {
    /// Its pid.
    pub pid: u32,
    /// The GPU memory that it holds.
    #[serde(rename = "used_mib")]
    pub used: Option<Mib>,
}

/// Where a MIG slice lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    /// The whole GPU.
    pub parent: Uuid,
    /// Its GPU instance and compute instance, by which drivers before 470 name it.
    pub instances: Option<(u32, u32)>,
}

impl Gpu {
    /// The name by which jobs and ranks know it. Every GPU of a live node has one.
    pub fn key(&self) -> Option<GpuKey> {
        match self.pci {
            Some(card) if !self.vendor.is_nvidia() => {
                Some(GpuKey::at(card, self.part.unwrap_or(0)))
            }
            _ => self.uuid.as_ref().map(GpuKey::from),
        }
    }

    /// Its PCI address for display, with its number if it is a part of the card: `0000:05:00.0/3`.
    pub fn address(&self) -> Option<String> {
        let card = self.pci?;
        Some(self.part.map_or(card.to_string(), |part| GpuKey::at(card, part).0))
    }

    /// Whether `next`, which follows it in the node's list, is a further part of the same card.
    pub fn is_continued_by(&self, next: &Gpu) -> bool {
        self.part.is_some() && self.part < next.part && self.pci == next.pci
    }

    /// Its CPU list for display.
    pub fn cpu_list(&self) -> Option<String> {
        self.cpus_as_written.clone().or_else(|| self.cpus.as_ref().map(CpuSet::to_string))
    }

    pub(super) fn set_cpu_list(&mut self, text: &str) -> Result<(), crate::sys::IdSetError> {
        let cpus: CpuSet = text.parse()?;
        let written: String = text.replace('\u{2013}', "-").split_whitespace().collect();
        self.cpus_as_written = (written != cpus.to_string()).then_some(written);
        self.cpus = (!cpus.is_empty()).then_some(cpus);
        Ok(())
    }

    /// Whether a process computes on it, going by the memory in use where there is no list.
    pub fn has_process(&self) -> bool {
        const SMALLEST_CONTEXT: Mib = Mib(64);
        !self.processes.is_empty() || self.unlisted >= Some(SMALLEST_CONTEXT)
    }

    /// The GPU as it would be once all its processes had ended.
    pub fn when_idle(&self) -> Gpu {
        /// A display, or a driver that does not report its own share, may hold this much for good.
        const MOST_OVERHEAD: u64 = 1024;
        let reserved = self.reserved.unwrap_or_default();
        let mut free = self.total.map(|total| Mib(total.0.saturating_sub(reserved.0)));
        let in_use = free.zip(self.free).map(|(most, now)| most.0.saturating_sub(now.0));
        if !self.has_process() && in_use.is_some_and(|in_use| in_use <= MOST_OVERHEAD) {
            free = self.free;
        }
        Gpu { free, busy: Some(0), processes: Vec::new(), unlisted: None, ..self.clone() }
    }

    /// The UUID of the board: its own, or for a slice its parent's.
    pub fn board(&self) -> Option<&Uuid> {
        self.slice.as_ref().map(|slice| &slice.parent).or(self.uuid.as_ref())
    }
}
