//! A rank's GPUs in CUDA's terms: its new `CUDA_VISIBLE_DEVICES`, and their ordinals under it.

use serde::{Deserialize, Serialize};

use super::mask::{self, Mask};
use super::view::DeviceView;
use crate::fault::Fault;
use crate::node::{Gpu, GpuIndex, Ordinal};
use crate::options::IdForm;
use crate::sys::Env;
use crate::sys::command::Variable;

/// What a rank's CUDA will show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    /// The value of `CUDA_VISIBLE_DEVICES`.
    pub mask: String,
    /// Whether it holds indices, which need `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    pub by_index: bool,
    /// The GPUs in it.
    pub shown: Vec<GpuIndex>,
    /// The ordinals of the rank's own GPUs.
    pub devices: Vec<Ordinal>,
}

impl Exposure {
    /// For a rank whose mask stays as it is.
    pub fn unchanged(view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure {
        let shown = view.visible(mask);
        Exposure {
            mask: mask.value.clone().unwrap_or_default(),
            by_index: false,
            devices: ordinals(own, &shown),
            shown,
        }
    }

    /// Writes the mask that shows `shown` to a rank whose GPUs are `own`.
    pub fn new(
        view: DeviceView,
        form: IdForm,
        own: &[GpuIndex],
        shown: &[GpuIndex],
        with_mps: bool,
    ) -> Result<Exposure, Fault> {
        let uuid = |&gpu: &GpuIndex| Some(view.node.gpu(gpu).uuid.as_ref()?.to_string());
        let uuids: Option<Vec<String>> = shown.iter().map(uuid).collect();
        let by_index = match form {
            // An MPS client's indices would count within its daemon's list.
            IdForm::Index if with_mps => {
                return Err(Fault::usage(
                    "--ids index: MPS renumbers its clients' GPUs; use --ids uuid",
                ));
            }
            IdForm::Index => true,
            IdForm::Uuid => false,
            IdForm::Auto => uuids.is_none() || !(with_mps || are_indices_unsure(view)),
        };
        let entries = if by_index {
            let refusal =
                "--ids index: an index cannot name one of several MIG slices; use --ids uuid";
            indices(view, shown).ok_or_else(|| Fault::usage(refusal))?
        } else {
            let refusal = "--ids uuid: the node file gives no UUIDs; drop the option";
            uuids.ok_or_else(|| Fault::usage(refusal))?
        };
        Ok(Exposure {
            mask: entries.join(","),
            by_index,
            shown: shown.to_vec(),
            devices: ordinals(own, shown),
        })
    }

    /// The variables that put it into effect.
    pub fn variables(&self) -> Vec<Variable> {
        let mut variables = vec![(mask::VARIABLE.into(), Some(self.mask.clone().into()))];
        if self.by_index {
            variables.push((mask::ORDER_VARIABLE.into(), Some(mask::PCI_ORDER.into())));
        }
        variables
    }

    /// Whether an environment still has this mask.
    pub fn is_in_force(&self, env: &Env) -> bool {
        env.text(mask::VARIABLE).unwrap_or_default() == self.mask
    }
}

fn ordinals(own: &[GpuIndex], shown: &[GpuIndex]) -> Vec<Ordinal> {
    own.iter()
        .filter_map(|gpu| shown.iter().position(|other| other == gpu))
        .map(|place| Ordinal(place as u32))
        .collect()
}

/// Indices count the boards that a rank can open, which a cgroup numbers from 0.
fn indices(view: DeviceView, shown: &[GpuIndex]) -> Option<Vec<String>> {
    let boards = mask::boards(view.node, &view.openable());
    let index = |gpu: &GpuIndex| boards.iter().position(|board| board[..] == [*gpu]);
    shown.iter().map(|gpu| Some(index(gpu)?.to_string())).collect()
}

/// Whether a program might count the GPUs otherwise than we do.
fn are_indices_unsure(view: DeviceView) -> bool {
    let gpus: Vec<&Gpu> = view.openable().into_iter().map(|gpu| view.node.gpu(gpu)).collect();
    let is_mixed = gpus.iter().any(|gpu| gpu.slice.is_some() || gpu.name != gpus[0].name);
    is_mixed || view.inventory().is_some_and(|inventory| inventory.incomplete)
}
