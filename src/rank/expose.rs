//! A rank's GPUs in CUDA's terms: its new `CUDA_VISIBLE_DEVICES`, and their ordinals under it.

use serde::{Deserialize, Serialize};

use super::request::RankRequest;
use crate::discover::NodeView;
use crate::fault::Fault;
use crate::gpu::nvidia::mask;
use crate::node::{GpuIndex, Ordinal};
use crate::options::{Expose, IdForm};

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

/// The GPUs that a rank is to see, in order. `allowed` holds all that it may use.
///
/// `local_rank` is given under torchrun, whose scripts call `set_device(LOCAL_RANK)`. The error is
/// a warning, for a rank that then sees only its own.
pub fn arrange(
    node_view: &NodeView,
    own: &[GpuIndex],
    allowed: &[GpuIndex],
    expose: Option<Expose>,
    local_rank: Option<usize>,
) -> Result<Vec<GpuIndex>, &'static str> {
    let is_slice = |gpu: &GpuIndex| node_view.node.gpu(*gpu).slice.is_some();
    let mut others: Vec<GpuIndex> =
        allowed.iter().copied().filter(|gpu| !own.contains(gpu) && !is_slice(gpu)).collect();
    match (expose, local_rank) {
        (Some(Expose::Own), _) | (None, None) => Ok(own.to_vec()),
        _ if own.is_empty() => Ok(Vec::new()),
        (None, Some(0)) if own.iter().any(is_slice) => Ok(own.to_vec()),
        _ if own.iter().any(is_slice) => Err(
            "a rank on a MIG slice sees only its own, as CUDA would hide the rest; use GPURUN_DEVICE",
        ),
        (Some(Expose::All), _) => {
            Ok(allowed.iter().copied().filter(|gpu| !is_slice(gpu)).collect())
        }
        (None, Some(entry)) if entry > others.len() => Err(
            "torchrun has more ranks than GPUs, so set_device(LOCAL_RANK) would fail; use GPURUN_DEVICE in the script",
        ),
        (_, entry) => {
            let at = entry.filter(|_| expose.is_none()).unwrap_or(0);
            others.splice(at..at, own.iter().copied());
            Ok(others)
        }
    }
}

impl Exposure {
    /// For a rank whose mask stays as it is.
    pub fn unchanged(node_view: &NodeView, request: &RankRequest, own: &[GpuIndex]) -> Exposure {
        let shown = node_view.seen_by(&request.view).visible(&request.mask());
        Exposure {
            mask: request.mask.clone().unwrap_or_default(),
            by_index: false,
            devices: ordinals(own, &shown),
            shown,
        }
    }
}

fn ordinals(own: &[GpuIndex], shown: &[GpuIndex]) -> Vec<Ordinal> {
    own.iter()
        .filter_map(|gpu| shown.iter().position(|other| other == gpu))
        .map(|place| Ordinal(place as u32))
        .collect()
}

/// Writes the mask that shows `shown` to a rank. An MPS client's indices would count within its
/// daemon's list.
pub fn name(
    node_view: &NodeView,
    request: &RankRequest,
    own: &[GpuIndex],
    shown: &[GpuIndex],
    with_mps: bool,
) -> Result<Exposure, Fault> {
    let node = &node_view.node;
    // Indices count the GPUs that this rank can open, which a cgroup numbers from 0.
    let openable = node_view.seen_by(&request.view).openable();
    let boards = mask::boards(node, &openable);
    let index = |gpu: &GpuIndex| {
        boards.iter().position(|board| board[..] == [*gpu]).map(|index| index.to_string())
    };
    let indices: Option<Vec<String>> = shown.iter().map(index).collect();
    let uuids: Option<Vec<String>> =
        shown.iter().map(|&gpu| Some(node.gpu(gpu).uuid.as_ref()?.to_string())).collect();
    let unsure = with_mps
        || openable.iter().any(|&gpu| {
            node.gpu(gpu).slice.is_some() || node.gpu(gpu).name != node.gpu(openable[0]).name
        })
        || matches!(node_view.seen_by(&request.view).scan, Some(Ok(inventory)) if inventory.incomplete);

    let (entries, by_index) = match (request.settings.ids, indices, uuids) {
        (IdForm::Index, ..) if with_mps => {
            return Err(Fault::usage(
                "--ids index: MPS renumbers its clients' GPUs; use --ids uuid",
            ));
        }
        (IdForm::Uuid, _, Some(uuids)) => (uuids, false),
        (IdForm::Auto, _, Some(uuids)) if unsure => (uuids, false),
        (IdForm::Uuid, _, None) => {
            return Err(Fault::usage("--ids uuid: the node file gives no UUIDs; drop the option"));
        }
        (_, Some(indices), _) => (indices, true),
        (_, None, _) => {
            return Err(Fault::usage(
                "--ids index: an index cannot name one of several MIG slices; use --ids uuid",
            ));
        }
    };
    Ok(Exposure {
        mask: entries.join(","),
        by_index,
        shown: shown.to_vec(),
        devices: ordinals(own, shown),
    })
}
