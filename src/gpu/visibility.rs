//! Reading and writing masks, in the way of whichever vendor a view has.

use super::error::NoGpu;
use super::exposure::{Exposure, ExposureRequest, OwnGpu};
use super::mask::{Mask, MaskRepair};
use super::nvidia;
use super::vendors::stack;
use super::view::DeviceView;
use crate::fault::Fault;
use crate::node::{GpuIndex, GpuKey, Node, Vendor};

impl DeviceView<'_> {
    /// The GPUs that the runtime would show under a mask, in its order.
    pub fn visible(self, mask: &Mask) -> Vec<GpuIndex> {
        stack(self.vendor).visible(self, mask)
    }

    /// The value of the first variable in `mask` that hides GPUs of this vendor.
    pub fn value_of(self, mask: &Mask) -> Option<&str> {
        stack(self.vendor).masks().iter().find_map(|name| mask.get(name))
    }

    /// See [`super::stack::GpuStack::repair`].
    pub fn repair(self, mask: &Mask) -> Option<MaskRepair> {
        stack(self.vendor).repair(self, mask)
    }

    /// The GPUs that a mask shows although an outer gpurun, or else the scheduler, has not given them
    /// to the job.
    pub fn foreign(self, mask: &Mask) -> Vec<GpuIndex> {
        let given = match mask.as_written() {
            Some(written) if !self.vendor.is_nvidia() => self.visible(&written),
            _ => stack(self.vendor).granted(self, mask),
        };
        if given.is_empty() {
            return Vec::new();
        }
        self.visible(mask).into_iter().filter(|gpu| !given.contains(gpu)).collect()
    }

    /// Why a process with this mask sees no GPU; `None` if it does see one.
    pub fn why_no_gpu(self, mask: &Mask) -> Option<NoGpu> {
        if !self.visible(mask).is_empty() {
            return None;
        }
        if let Some(error) = self.error() {
            return Some(NoGpu::from(error));
        }
        let message = if self.node.gpus.is_empty() {
            "the node file lists none; give a file that lists the GPUs".into()
        } else if self.openable().is_empty() {
            format!("the node file lists none of {}; drop --vendor", self.vendor)
        } else {
            stack(self.vendor).why_hidden(self, mask)
        };
        Some(NoGpu { message, suspicion: None })
    }
}

impl Exposure {
    /// Writes a new mask.
    pub fn new(request: &ExposureRequest) -> Result<Exposure, Fault> {
        stack(request.view.vendor).expose(request)
    }

    /// For a rank whose mask stays as it is.
    pub fn unchanged(view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure {
        stack(view.vendor).keep(view, mask, own)
    }

    /// The same with only the GPUs at [`Exposure::devices`], which are `own`.
    pub fn narrowed(&self, own: &[OwnGpu]) -> Exposure {
        stack(self.vendor).narrow(self, own)
    }
}

/// The GPUs that a UUID, the start of one, or a PCI address names. For a card that is all its parts.
pub fn named_gpus(node: &Node, name: &str) -> Vec<GpuIndex> {
    let of_nvidia = nvidia::mask::by_uuid(node, &node.gpus_of(Vendor::Nvidia), name);
    if !of_nvidia.is_empty() {
        return of_nvidia;
    }
    let is_named = |&index: &GpuIndex| {
        let gpu = node.gpu(index);
        let has_uuid = gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name));
        let is_there =
            gpu.pci.is_some_and(|card| GpuKey::at(card, gpu.part.unwrap_or(0)).is_at(name));
        is_there || (has_uuid && !gpu.vendor.is_nvidia())
    };
    let found: Vec<GpuIndex> = node.gpu_indices().filter(is_named).collect();
    let is_one_card = found.iter().all(|&gpu| node.gpu(gpu).pci == node.gpu(found[0]).pci);
    if is_one_card { found } else { Vec::new() }
}
