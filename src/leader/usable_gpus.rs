//! The GPUs that a rank may use: what its mask, its scheduler and `--gpu-ids` leave of the node's.

use crate::fault::Fault;
use crate::gpu::mask::MaskRepair;
use crate::gpu::{DeviceView, Mask, NoGpu, Suspicion, named_gpus};
use crate::node::GpuIndex;
use crate::options::GpuList;
use crate::protocol::RankRequest;
use crate::site::scheduler::{Grant, NodeShare};
use crate::sys::IdSet;
use crate::units::listed;

/// The GPUs that some ranks may use.
#[derive(Default)]
pub struct UsableGpus {
    pub gpus: Vec<GpuIndex>,
    /// Those that `--gpu-ids` names, if it applies.
    pub listed: Option<Vec<GpuIndex>>,
    /// Why the ranks see none at all.
    pub why_none: Option<String>,
    /// Whether that is because the driver hangs.
    pub is_hung: bool,
    /// Whether the ranks have come with a mask.
    pub has_mask: bool,
    /// What was wrong with that, if anything.
    pub warning: Option<String>,
}

/// What a scheduler says of the job's GPUs.
pub struct SchedulersWord<'a> {
    pub grant: Option<&'a dyn Grant>,
    pub share: Option<&'a NodeShare>,
    /// Why the GPUs that the ranks see belong to other jobs.
    pub not_ours: Option<&'a str>,
}

pub fn usable_gpus(
    view: DeviceView,
    request: &RankRequest,
    scheduler: &SchedulersWord,
) -> Result<UsableGpus, Fault> {
    let SchedulersWord { grant, share, not_ours } = *scheduler;
    let mut mask = request.mask();
    let mut usable =
        UsableGpus { has_mask: view.value_of(&mask).is_some(), ..UsableGpus::default() };
    usable.gpus = view.visible(&mask);
    let mut misled = None;
    match view.repair(&mask) {
        // A running program's mask cannot be changed, so it gets those of the meant GPUs that it sees.
        Some(MaskRepair { mask: meant, trouble, fix }) if mask.is_fixed => {
            let (meant, message) = (view.visible(&meant), format!("{trouble}; {fix}"));
            usable.gpus.retain(|gpu| meant.contains(gpu));
            if usable.gpus.is_empty() {
                misled = Some(message);
            } else {
                usable.warning = Some(message);
            }
        }
        Some(MaskRepair { mask: meant, trouble, fix }) => {
            usable.warning = Some(format!("{trouble}, so gpurun has corrected it; {fix}"));
            (usable.gpus, mask) = (view.visible(&meant), meant);
        }
        None => usable.warning = about_foreign(view, &mask),
    }
    usable.why_none = not_ours.map(String::from).or(misled).or_else(|| {
        let no_gpu = view.why_no_gpu(&mask)?;
        let not_asked = share.and_then(|share| share.why_none(&no_gpu, view.value_of(&mask)));
        Some(not_asked.unwrap_or_else(|| explain(no_gpu, grant)))
    });
    if usable.why_none.is_some() {
        return Ok(UsableGpus { gpus: Vec::new(), is_hung: view.is_hung(), ..usable });
    }
    // A mask wins, as it does without gpurun.
    let granted = if usable.has_mask { None } else { share.and_then(|share| share.gpus.as_ref()) };
    usable.gpus.retain(|gpu| granted.is_none_or(|granted| granted.contains(gpu)));
    if let Some(list) = request.settings.gpu_ids() {
        let listed = resolve(list, view)?;
        // Other vendors' masks count otherwise than --gpu-ids does.
        let has_own_numbers = usable.has_mask && !view.vendor.is_nvidia();
        let masked = has_own_numbers.then(|| masked_part(&usable.gpus));
        usable.gpus.retain(|gpu| listed.contains(gpu));
        usable.listed = Some(listed);
        if usable.gpus.is_empty()
            && !request.settings.cpu_fallback
            && let Some(part) =
                view.served_part().or_else(|| granted.map(|gpus| granted_part(gpus))).or(masked)
        {
            return Err(Fault::failed(format!("--gpu-ids {list}: {part}; choose one of them")));
        }
    }
    Ok(usable)
}

/// A warning if a script has changed the job's mask so that it leads to other GPUs.
fn about_foreign(view: DeviceView, mask: &Mask) -> Option<String> {
    let foreign: IdSet = view.foreign(mask).iter().map(|gpu| gpu.0).collect();
    (!foreign.is_empty()).then(|| {
        format!(
            "this process sees {}, which this job was not given; \
             leave the job's mask as it is, and choose with --gpu-ids",
            listed("GPU", &foreign)
        )
    })
}

fn masked_part(gpus: &[GpuIndex]) -> String {
    let gpus = listed("GPU", &gpus.iter().map(|gpu| gpu.0).collect());
    format!("by the numbers of gpurun topo, the mask leaves only {gpus}")
}

fn granted_part(gpus: &[GpuIndex]) -> String {
    format!(
        "the scheduler has granted only {}",
        listed("GPU", &gpus.iter().map(|gpu| gpu.0).collect())
    )
}

/// The scheduler knows whether the job was meant to have a GPU here.
fn explain(no_gpu: NoGpu, grant: Option<&dyn Grant>) -> String {
    match (no_gpu.suspicion, grant) {
        (Some(Suspicion::NotGranted(cause)), Some(grant)) => {
            grant.blame_node(&cause).unwrap_or_else(|| grant.why_none_granted().into())
        }
        (Some(Suspicion::DriverDown(cause)), Some(grant)) => {
            grant.blame_node(&cause).unwrap_or(no_gpu.message)
        }
        _ => no_gpu.message,
    }
}

/// The GPUs that `--gpu-ids` names on a node.
fn resolve(list: &GpuList, view: DeviceView) -> Result<Vec<GpuIndex>, Fault> {
    let node = view.node;
    let all: Vec<GpuIndex> = node.gpu_indices().collect();
    let mut gpus = Vec::new();
    for entry in list.entries() {
        let named = match entry.parse::<IdSet>() {
            Ok(indices) => indices.iter().map(|index| GpuIndex(index as usize)).collect(),
            Err(_) => named_gpus(node, entry),
        };
        if named.is_empty() || named.iter().any(|gpu| !all.contains(gpu)) {
            let known = listed("GPU", &IdSet::from_iter(0..all.len()));
            let hint =
                if entry.contains(':') { ", and with --vendor those of other vendors" } else { "" };
            return Err(Fault::usage(format!(
                "--gpu-ids {entry} names no GPU here; gpurun topo shows {known}{hint}"
            )));
        }
        if let Some(vendor) =
            named.iter().map(|&gpu| node.gpu(gpu).vendor).find(|&vendor| vendor != view.vendor)
        {
            return Err(Fault::usage(format!(
                "--gpu-ids {entry} names a GPU of {vendor}, and the job uses those of {}; give --vendor {}",
                view.vendor,
                vendor.option_value()
            )));
        }
        gpus.extend(named);
    }
    Ok(gpus)
}
