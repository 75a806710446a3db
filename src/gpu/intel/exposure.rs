//! Writing `ZE_AFFINITY_MASK`, in the hierarchy that the rank has come with.

use std::collections::BTreeMap;

use super::mask::{Hierarchy, entries, has_old_driver, has_tiles, visible};
use crate::fault::Fault;
use crate::gpu::mask::{CUDA, Mask, SYCL, ZE, ZE_HIERARCHY};
use crate::gpu::{DeviceView, Exposure, ExposureRequest, OwnGpu};
use crate::node::{GpuIndex, Ordinal, Vendor};
use crate::options::IdForm;
use crate::sys::command::quote;

/// An empty mask would show every GPU.
pub const NO_GPU: &str = "-1";

/// Writes a new mask.
pub fn expose(request: &ExposureRequest) -> Result<Exposure, Fault> {
    let ExposureRequest { view, inherited, form, own, shown, .. } = *request;
    if form == IdForm::Uuid {
        return Err(Fault::usage(format!("--ids uuid: {ZE} takes only numbers; drop the option")));
    }
    let asked = inherited.get(ZE_HIERARCHY).filter(|value| Hierarchy::named(value).is_some());
    let hierarchy = if inherited.will_lack(ZE_HIERARCHY) {
        Hierarchy::default_of(view)
    } else {
        Hierarchy::of(view, inherited)
    };
    let everything = view.openable();
    let shown = if inherited.will_lack(ZE) { &everything } else { shown };
    let mut exposure = showing(view, inherited, hierarchy, shown, own);
    // Drivers differ in their default. Without tiles, the hierarchies are alike.
    let stated = match asked {
        None if has_tiles(view) => Some(hierarchy.name()),
        _ => inherited.get(ZE_HIERARCHY),
    };
    exposure.values = BTreeMap::from([
        (ZE.into(), Some(joined(&exposure.entries))),
        (ZE_HIERARCHY.into(), stated.map(String::from)),
    ]);
    exposure.remove(&inherited.others.unset);
    exposure.warnings.extend(about_selector(inherited, &exposure));
    Ok(exposure)
}

/// For a rank whose mask stays as it is.
pub fn keep(view: DeviceView, mask: &Mask, own: &[GpuIndex]) -> Exposure {
    let exposure = showing(view, mask, Hierarchy::of(view, mask), &visible(view, mask), own);
    Exposure { values: mask.values(&[ZE, ZE_HIERARCHY]), ..exposure }
}

/// The mask that leaves only the `own` GPUs of an exposure.
pub fn narrow(wide: &Exposure, own: &[OwnGpu]) -> Exposure {
    let own: Vec<GpuIndex> = own.iter().map(|gpu| gpu.index).collect();
    let mut narrow = wide.clone();
    narrow.shown.retain(|gpu| own.contains(gpu));
    narrow.entries = narrow.shown.iter().filter_map(|&gpu| wide.entry(gpu)).collect();
    narrow.devices = devices(&narrow, &own);
    narrow.values.insert(ZE.into(), Some(joined(&narrow.entries)));
    narrow
}

fn joined(entries: &[String]) -> String {
    if entries.is_empty() { NO_GPU.into() } else { entries.join(",") }
}

/// An exposure without its variables.
fn showing(
    view: DeviceView,
    mask: &Mask,
    hierarchy: Hierarchy,
    shown: &[GpuIndex],
    own: &[GpuIndex],
) -> Exposure {
    let all = entries(view, mask, hierarchy).into_iter();
    let (shown, entries) = all.filter(|(gpu, _)| shown.contains(gpu)).unzip();
    let mut exposure = Exposure {
        vendor: Vendor::Intel,
        mask: mask.get(CUDA).unwrap_or_default().into(),
        shown,
        entries,
        ..Exposure::default()
    };
    exposure.devices = devices(&exposure, own);

    let is_old = has_old_driver(view);
    let others: Vec<GpuIndex> =
        exposure.shown.iter().copied().filter(|gpu| !own.contains(gpu)).collect();
    let has_foreign_tile =
        devices(&exposure, &others).iter().any(|device| exposure.devices.contains(device));
    if has_foreign_tile && !mask.others.will_narrow {
        let other_fix =
            if is_old { String::new() } else { format!(", or set {ZE_HIERARCHY}=FLAT") };
        exposure.warnings.push(format!(
            "under the hierarchy COMPOSITE, a rank that sees both tiles of a card has them as one device; \
             show it only its own{other_fix}"
        ));
    }
    if hierarchy == Hierarchy::Flat && is_old {
        exposure.warnings.push(format!(
            "this node's Level Zero driver is too old to know {ZE_HIERARCHY}, so it will take the numbers of \
             tiles for those of cards; unset that variable"
        ));
    }
    exposure
}

/// What a program sees as one device: the entry up to its dot.
fn device_names(exposure: &Exposure) -> Vec<&str> {
    exposure.entries.iter().filter_map(|entry| entry.split('.').next()).collect()
}

/// How many devices Level Zero shows.
pub fn device_count(exposure: &Exposure) -> usize {
    device_names(exposure).chunk_by(PartialEq::eq).count()
}

/// The ordinals of some of the GPUs that are shown.
fn devices(exposure: &Exposure, gpus: &[GpuIndex]) -> Vec<Ordinal> {
    let names = device_names(exposure);
    let ordinal = |gpu: &GpuIndex| {
        let place = exposure.shown.iter().position(|shown| shown == gpu)?;
        Some(Ordinal(names[..=place].chunk_by(PartialEq::eq).count() as u32 - 1))
    };
    gpus.iter().filter_map(ordinal).collect()
}

/// SYCL's own choice counts within the mask, so a number in it may now be out of range.
fn about_selector(inherited: &Mask, exposure: &Exposure) -> Option<String> {
    let selector = inherited.get(SYCL).filter(|_| !inherited.will_lack(SYCL))?;
    let devices = selector.split([':', ',', ';']).filter_map(|term| term.split('.').next());
    let highest: usize = devices.filter_map(|device| device.parse().ok()).max()?;
    (highest >= device_count(exposure) && !exposure.shown.is_empty()).then(|| {
        format!(
            "{SYCL}={} counts within each rank's own GPUs, and so names one that it lacks; set it to level_zero:gpu",
            quote(selector)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{INTEL_GPUS, TestNode, assignments, indices, masks_of};

    const COMPOSITE: &str = "ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE";

    fn exposed(node: &TestNode, variables: &str, shown: &[usize], own: &[usize]) -> Exposure {
        let (inherited, shown, own) = (&masks_of(variables), &indices(shown), &indices(own));
        let request = ExposureRequest {
            view: node.view(),
            inherited,
            form: IdForm::Auto,
            own,
            shown,
            with_mps: false,
        };
        expose(&request).unwrap()
    }

    #[test]
    fn a_tile_is_written_in_the_inherited_hierarchy() {
        let mut node = TestNode::new(INTEL_GPUS);
        let written =
            |node: &TestNode, variables| assignments(&exposed(node, variables, &[4], &[4]));
        assert_eq!(written(&node, ""), "ZE_AFFINITY_MASK=3 ZE_FLAT_DEVICE_HIERARCHY=FLAT");
        assert_eq!(written(&node, COMPOSITE), format!("ZE_AFFINITY_MASK=1.1 {COMPOSITE}"));
        assert_eq!(
            written(&node, "ZE_FLAT_DEVICE_HIERARCHY=COMBINED"),
            "ZE_AFFINITY_MASK=3 ZE_FLAT_DEVICE_HIERARCHY=COMBINED"
        );
        node.inventory().is_always_composite = true;
        assert_eq!(written(&node, ""), format!("ZE_AFFINITY_MASK=1.1 {COMPOSITE}"));
    }

    #[test]
    fn a_rank_without_a_gpu_does_not_get_the_empty_mask() {
        let exposure = exposed(&TestNode::new(INTEL_GPUS), "", &[], &[]);
        assert_eq!(exposure.value(ZE), Some("-1"));
    }

    #[test]
    fn ordinals_follow_the_drivers_order_and_count_devices() {
        let node = TestNode::new(INTEL_GPUS);
        assert_eq!(exposed(&node, "", &[4, 1, 2], &[4]).devices, [Ordinal(2)]);
        let whole_card = exposed(&node, COMPOSITE, &[1, 3, 4], &[3, 4]);
        assert_eq!((&whole_card.devices[..], whole_card.warnings.len()), (&[Ordinal(1); 2][..], 0));
        assert_eq!(exposed(&node, COMPOSITE, &[3, 4], &[4]).warnings.len(), 1);
        let tile = narrow(&whole_card, &[OwnGpu { index: GpuIndex(4), uuid: None }]);
        assert_eq!((tile.value(ZE), &tile.devices[..]), (Some("1.1"), &[Ordinal(0)][..]));
    }

    #[test]
    fn a_selector_is_warned_of_only_if_it_loses_its_device() {
        let warnings = |value: &str| {
            exposed(&TestNode::new(INTEL_GPUS), &format!("{SYCL}={value}"), &[2], &[2])
                .warnings
                .len()
        };
        assert_eq!(
            ["level_zero:gpu", "level_zero:0", "opencl:*;level_zero:0,3"].map(warnings),
            [0, 0, 1]
        );
    }
}
