//! Writing AMD's masks.
//!
//! The GPUs go in `ROCR_VISIBLE_DEVICES`, since MPI and OpenMP obey no other. The second layer then
//! lists all that this leaves, under both its names: PyTorch refuses one that is longer than the
//! first layer, and vLLM refuses two that differ.

use std::collections::BTreeMap;

use super::mask::{through_first, unmasked, visible};
use crate::fault::Fault;
use crate::gpu::exposure::ordinals;
use crate::gpu::mask::{CUDA, HIP, Mask, OPENCL, ROCR};
use crate::gpu::{DeviceView, Exposure, ExposureRequest, OwnGpu};
use crate::node::{GpuIndex, Vendor};
use crate::options::IdForm;

/// The layer that names the GPUs.
enum Layer {
    First,
    /// With the value that the first is to have.
    Second(Option<String>),
}

/// Writes a new mask.
pub fn expose(request: &ExposureRequest) -> Result<Exposure, Fault> {
    let ExposureRequest { view, inherited, form, own, shown, .. } = *request;
    if [ROCR, HIP, CUDA].iter().all(|name| inherited.will_lack(name)) {
        return Ok(keep(view, &Mask::default(), own));
    }
    let programs_own = inherited.others.programs_own.as_deref();
    // Both names of the second layer must have the program's own order.
    let shown: &[GpuIndex] = &match programs_own {
        Some(_) => visible(view, inherited).into_iter().filter(|gpu| shown.contains(gpu)).collect(),
        None => shown.to_vec(),
    };
    let (layer, counted) = if inherited.will_lack(ROCR) {
        (Layer::Second(None), unmasked(view))
    } else if matches!(programs_own, Some(HIP | CUDA)) {
        // The program's own numbers count within the first layer as it is.
        (Layer::Second(inherited.get(ROCR).map(String::from)), through_first(view, inherited))
    } else {
        (Layer::First, unmasked(view))
    };
    let entries = if form == IdForm::Uuid { uuids(view, shown)? } else { numbers(shown, &counted) };
    let has_opencl = inherited.get(OPENCL).is_some();
    let mut exposure = written(layer, has_opencl, entries, shown, own);
    exposure.remove(&inherited.others.unset);
    Ok(exposure)
}

/// For a rank whose mask stays as it is.
pub fn keep(view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure {
    let shown = visible(view, mask);
    Exposure {
        vendor: Vendor::Amd,
        mask: mask.get(CUDA).unwrap_or_default().into(),
        values: mask.values(&[ROCR, HIP, CUDA, OPENCL]),
        entries: numbers(&shown, &unmasked(view)),
        devices: ordinals(own, &shown),
        shown,
        ..Exposure::default()
    }
}

/// A process that has done without the first layer goes on without it, since old Ray refuses that.
pub fn narrow(wide: &Exposure, own: &[OwnGpu]) -> Exposure {
    let own: Vec<GpuIndex> = own.iter().map(|gpu| gpu.index).collect();
    let has_only_second = wide.value(ROCR).is_none() && wide.value(HIP).is_some();
    let layer = if has_only_second { Layer::Second(None) } else { Layer::First };
    let entries = own.iter().filter_map(|&gpu| wide.entry(gpu)).collect();
    written(layer, wide.value(OPENCL).is_some(), entries, &own, &own)
}

fn numbers(gpus: &[GpuIndex], counted: &[GpuIndex]) -> Vec<String> {
    ordinals(gpus, counted).iter().map(ToString::to_string).collect()
}

fn uuids(view: DeviceView, gpus: &[GpuIndex]) -> Result<Vec<String>, Fault> {
    let uuid = |&index: &GpuIndex| {
        let uuid = view.node.gpu(index).uuid.as_ref();
        let is_shared = |other| other != index && view.node.gpu(other).uuid.as_ref() == uuid;
        match uuid {
            Some(uuid) if !view.openable().into_iter().any(is_shared) => Ok(uuid.to_string()),
            _ => Err(Fault::usage(format!(
                "--ids uuid: GPU {index} has no UUID of its own; drop the option"
            ))),
        }
    };
    gpus.iter().map(uuid).collect()
}

fn written(
    layer: Layer,
    has_opencl: bool,
    entries: Vec<String>,
    shown: &[GpuIndex],
    own: &[GpuIndex],
) -> Exposure {
    let (first, second) = match layer {
        Layer::First => (Some(entries.join(",")), numbers(shown, shown).join(",")),
        Layer::Second(first) => (first, entries.join(",")),
    };
    let values = [
        (ROCR, first),
        (HIP, Some(second.clone())),
        (CUDA, Some(second.clone())),
        (OPENCL, has_opencl.then(|| second.clone())),
    ];
    Exposure {
        vendor: Vendor::Amd,
        mask: second,
        values: BTreeMap::from(values.map(|(name, value)| (name.into(), value))),
        shown: shown.to_vec(),
        entries,
        devices: ordinals(own, shown),
        ..Exposure::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{AMD_GPUS, TestNode, assignments, indices, masks_of};

    fn exposed(node: &TestNode, inherited: &Mask, form: IdForm, own: &[usize]) -> String {
        let own = &indices(own);
        let request = ExposureRequest {
            view: node.view(),
            inherited,
            form,
            own,
            shown: own,
            with_mps: false,
        };
        expose(&request).map_or_else(|fault| fault.message, |exposure| assignments(&exposure))
    }

    #[test]
    fn the_first_layer_names_the_gpus_and_the_second_lists_them_all() {
        let (node, slurms) = (TestNode::new(AMD_GPUS), masks_of("GPU_DEVICE_ORDINAL=1,3"));
        assert_eq!(
            exposed(&node, &slurms, IdForm::Auto, &[1, 2]),
            "CUDA_VISIBLE_DEVICES=0,1 GPU_DEVICE_ORDINAL=0,1 HIP_VISIBLE_DEVICES=0,1 ROCR_VISIBLE_DEVICES=3,1"
        );
        assert_eq!(
            exposed(&node, &Mask::default(), IdForm::Auto, &[]),
            "CUDA_VISIBLE_DEVICES= HIP_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES="
        );
    }

    #[test]
    fn without_the_first_layer_the_second_names_them() {
        let (node, mut mask) = (TestNode::new(AMD_GPUS), masks_of("ROCR_VISIBLE_DEVICES=2,3"));
        mask.others.programs_own = Some(HIP.into());
        assert_eq!(
            exposed(&node, &mask, IdForm::Auto, &[1]),
            "CUDA_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1 ROCR_VISIBLE_DEVICES=2,3"
        );
        mask.others.unset = vec![ROCR.into()];
        assert_eq!(
            exposed(&node, &mask, IdForm::Auto, &[1]),
            "CUDA_VISIBLE_DEVICES=3 HIP_VISIBLE_DEVICES=3"
        );
    }

    #[test]
    fn a_uuid_can_name_only_a_whole_card() {
        let (node, mask) = (TestNode::new(AMD_GPUS), Mask::default());
        assert!(exposed(&node, &mask, IdForm::Uuid, &[3]).ends_with("ROCR_VISIBLE_DEVICES=GPU-cc"));
        assert_eq!(
            exposed(&node, &mask, IdForm::Uuid, &[1]),
            "--ids uuid: GPU 1 has no UUID of its own; drop the option"
        );
    }

    #[test]
    fn a_narrowed_mask_shows_the_same_gpu() {
        let node = TestNode::new(AMD_GPUS);
        for variables in
            ["", "HIP_VISIBLE_DEVICES=1,3", "ROCR_VISIBLE_DEVICES=3,1 CUDA_VISIBLE_DEVICES=1,0"]
        {
            let kept = keep(node.view(), &masks_of(variables), &indices(&[1]));
            let narrowed = narrow(&kept, &[OwnGpu { index: GpuIndex(1), uuid: None }]);
            assert_eq!(visible(node.view(), &masks_of(&assignments(&narrowed))), indices(&[1]));
        }
    }
}
