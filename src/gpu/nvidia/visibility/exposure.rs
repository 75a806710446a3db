//! A rank's GPUs in CUDA's terms: its new `CUDA_VISIBLE_DEVICES`, and their ordinals under it.

use super::mask::boards;
use super::view::visible;
use crate::fault::Fault;
use crate::gpu::exposure::{Exposure, ExposureRequest, OwnGpu, ordinals};
use crate::gpu::mask::Mask;
use crate::gpu::view::DeviceView;
use crate::node::{Gpu, GpuIndex, Ordinal};
use crate::options::IdForm;

/// For a rank whose mask stays as it is.
pub fn keep(view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure {
    let shown = visible(view, mask);
    Exposure {
        mask: mask.value.clone().unwrap_or_default(),
        devices: ordinals(own, &shown),
        shown,
        ..Exposure::default()
    }
}

/// Writes a new mask.
pub fn expose(request: &ExposureRequest) -> Result<Exposure, Fault> {
    let ExposureRequest { view, form, own, shown, with_mps, .. } = *request;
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
        let refusal = "--ids index: an index cannot name one of several MIG slices; use --ids uuid";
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
        ..Exposure::default()
    })
}

/// The GPUs keep the names that they had, so `CUDA_DEVICE_ORDER` need not change.
pub fn narrow(wide: &Exposure, own: &[OwnGpu]) -> Exposure {
    let places = || wide.devices.iter().map(|ordinal| ordinal.0 as usize);
    let name = |(place, gpu): (usize, &OwnGpu)| {
        let entry = wide.mask.split(',').nth(place).filter(|entry| !entry.is_empty());
        match (entry, &gpu.uuid) {
            (_, Some(uuid)) if uuid.is_slice() => uuid.to_string(),
            (Some(entry), _) => entry.trim().to_owned(),
            // Programs that read the mask themselves take a number for a place in PCI order.
            (None, Some(uuid)) if wide.shown[place].0 != place => uuid.to_string(),
            (None, _) => place.to_string(),
        }
    };
    Exposure {
        mask: places().zip(own).map(name).collect::<Vec<_>>().join(","),
        by_index: wide.by_index,
        shown: places().map(|place| wide.shown[place]).collect(),
        devices: (0..wide.devices.len() as u32).map(Ordinal).collect(),
        ..Exposure::default()
    }
}

/// Indices count the boards that a rank can open, which a cgroup numbers from 0.
fn indices(view: DeviceView, shown: &[GpuIndex]) -> Option<Vec<String>> {
    let boards = boards(view.node, &view.openable());
    let index = |gpu: &GpuIndex| boards.iter().position(|board| board[..] == [*gpu]);
    shown.iter().map(|gpu| Some(index(gpu)?.to_string())).collect()
}

/// Whether a program might count the GPUs otherwise than we do.
fn are_indices_unsure(view: DeviceView) -> bool {
    let gpus: Vec<&Gpu> = view.openable().into_iter().map(|gpu| view.node.gpu(gpu)).collect();
    let is_mixed = gpus.iter().any(|gpu| gpu.slice.is_some() || gpu.name != gpus[0].name);
    is_mixed || view.inventory().is_some_and(|inventory| inventory.incomplete)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{THREE_GPUS, TWO_SLICES, TestNode, indices, mask_of, uuids};
    use crate::sys::Env;
    use crate::sys::command::quote_variables;

    fn request<'a>(node: &'a TestNode, mask: &'a Mask, own: &'a [GpuIndex]) -> ExposureRequest<'a> {
        let (view, form) = (node.view(), IdForm::Auto);
        ExposureRequest { view, inherited: mask, form, own, shown: own, with_mps: false }
    }

    /// The variables that show a rank GPU 1 alone, or the refusal.
    fn shell_words(node: &TestNode, form: IdForm, with_mps: bool) -> String {
        let own = indices(&[1]);
        match expose(&ExposureRequest { form, with_mps, ..request(node, &Mask::default(), &own) }) {
            Ok(exposure) => quote_variables(&exposure.variables()).trim().to_owned(),
            Err(fault) => fault.message,
        }
    }

    #[test]
    fn indices_count_the_gpus_that_a_rank_can_open() {
        let mut node = TestNode::new(THREE_GPUS);
        assert_eq!(
            shell_words(&node, IdForm::Auto, false),
            "CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID"
        );
        node.inventory().gpus.remove(0);
        assert_eq!(
            shell_words(&node, IdForm::Auto, false),
            "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID"
        );
    }

    #[test]
    fn uuids_are_used_wherever_an_index_is_unsure() {
        let mut node = TestNode::new(THREE_GPUS);
        assert_eq!(shell_words(&node, IdForm::Auto, true), "CUDA_VISIBLE_DEVICES=GPU-bb");
        node.inventory().incomplete = true;
        assert_eq!(shell_words(&node, IdForm::Auto, false), "CUDA_VISIBLE_DEVICES=GPU-bb");
        let mut mixed = TestNode::new(THREE_GPUS);
        mixed.node.gpus[2].name = Some("Tesla T4".into());
        assert_eq!(shell_words(&mixed, IdForm::Auto, false), "CUDA_VISIBLE_DEVICES=GPU-bb");
        let slices = TestNode::new(TWO_SLICES);
        assert_eq!(shell_words(&slices, IdForm::Auto, false), "CUDA_VISIBLE_DEVICES=MIG-bb");
    }

    #[test]
    fn an_index_that_cannot_work_is_refused() {
        assert_eq!(
            shell_words(&TestNode::new(THREE_GPUS), IdForm::Index, true),
            "--ids index: MPS renumbers its clients' GPUs; use --ids uuid"
        );
        assert_eq!(
            shell_words(&TestNode::new(TWO_SLICES), IdForm::Index, false),
            "--ids index: an index cannot name one of several MIG slices; use --ids uuid"
        );
    }

    #[test]
    fn a_narrowed_mask_shows_cuda_the_same_gpus() {
        let (three, slices) = (TestNode::new(THREE_GPUS), TestNode::new(TWO_SLICES));
        let mut mixed = TestNode::new(THREE_GPUS);
        mixed.inventory().fastest_first = Some(uuids(&["GPU-cc", "GPU-aa", "GPU-bb"]));
        for (node, mask, own, expected) in [
            (&three, Mask::default(), &[2, 0][..], "2,0"),
            (&three, mask_of("GPU-cc, 1"), &[1, 2], "1,GPU-cc"),
            (&three, Mask::default(), &[], ""),
            (&mixed, Mask::default(), &[0], "GPU-aa"),
            (&slices, mask_of("0"), &[1], "MIG-bb"),
        ] {
            let own = indices(own);
            let name =
                |&index: &GpuIndex| OwnGpu { index, uuid: node.node.gpu(index).uuid.clone() };
            let names: Vec<_> = own.iter().map(name).collect();
            let narrowed = Exposure::unchanged(node.view(), &mask, &own).narrowed(&names);
            assert_eq!(narrowed.mask, expected);
            assert_eq!(node.view().visible(&mask_of(expected)), own);
            assert!(narrowed.shows_only_own());
        }
    }

    #[test]
    fn ordinals_are_places_in_the_mask() {
        let (node, own) = (TestNode::new(THREE_GPUS), indices(&[0]));
        let (mask, shown) = (Mask::default(), &indices(&[2, 0]));
        let written = expose(&ExposureRequest { shown, ..request(&node, &mask, &own) }).unwrap();
        assert_eq!((written.mask.as_str(), &written.devices[..]), ("2,0", &[Ordinal(1)][..]));
        assert!(written.is_in_force(&Env::of(&[(crate::gpu::mask::CUDA, "2,0")])));
        assert!(!written.is_in_force(&Env::default()));
        let kept = Exposure::unchanged(node.view(), &mask_of("1,2,0"), &own);
        assert_eq!(kept.devices, [Ordinal(2)]);
    }
}
