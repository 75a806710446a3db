//! AMD's masks, read as its runtime reads them.
//!
//! They are two layers. `ROCR_VISIBLE_DEVICES` counts the GPUs that can be opened, in KFD's order.
//! `HIP_VISIBLE_DEVICES`, or without it `CUDA_VISIBLE_DEVICES`, counts what the first has left. In
//! both, an entry that names no GPU ends the list.

use crate::gpu::DeviceView;
use crate::gpu::mask::{CUDA, HIP, Mask, ROCR, hides_all};
use crate::node::{GpuIndex, Node};
use crate::units::counted;

/// The GPUs that the runtime shows without a mask.
pub fn unmasked(view: DeviceView) -> Vec<GpuIndex> {
    let mut gpus = view.openable();
    gpus.sort_by_key(|&gpu| view.node.gpu(gpu).order);
    gpus
}

/// The GPUs that the first layer leaves.
pub fn through_first(view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
    let all = unmasked(view);
    let Some(value) = mask.get(ROCR) else { return all };
    let mut visible = Vec::new();
    for entry in value.split_terminator(',').take(all.len()).map(str::trim) {
        if entry.is_empty() {
            // The runtime does not start at all.
            return Vec::new();
        }
        match first_layer_entry(view.node, &all, entry) {
            Some(gpu) if !visible.contains(&gpu) => visible.push(gpu),
            _ => break,
        }
    }
    visible
}

/// A number as C writes it, or the start of a UUID that only one GPU has.
fn first_layer_entry(node: &Node, all: &[GpuIndex], entry: &str) -> Option<GpuIndex> {
    let entry = entry.to_ascii_lowercase();
    if entry.starts_with("gpu-") && entry.len() > "gpu-".len() {
        let has_uuid = |&gpu: &GpuIndex| {
            node.gpu(gpu).uuid.as_ref().is_some_and(|uuid| uuid.starts_with(&entry))
        };
        let mut found = all.iter().copied().filter(has_uuid);
        return found.next().filter(|_| found.next().is_none());
    }
    let number = match entry.strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16),
        None => usize::from_str_radix(&entry, if entry.starts_with('0') { 8 } else { 10 }),
    };
    all.get(number.ok()?).copied()
}

/// The name and the value of the second layer.
pub fn second_layer(mask: &Mask) -> Option<(&'static str, &str)> {
    [HIP, CUDA].into_iter().find_map(|name| Some((name, mask.get(name)?)))
}

/// The GPUs that HIP shows, by ordinal.
pub fn visible(view: DeviceView, mask: &Mask) -> Vec<GpuIndex> {
    let left = through_first(view, mask);
    let Some((_, value)) = second_layer(mask) else { return left };
    let mut visible = Vec::new();
    for entry in value.split(',') {
        let Some(gpu) = second_layer_entry(view.node, &left, entry) else { break };
        if !visible.contains(&gpu) {
            visible.push(gpu);
        }
    }
    visible
}

/// A plain decimal number, or the start of a UUID in its own case, which means the first that has it.
fn second_layer_entry(node: &Node, left: &[GpuIndex], entry: &str) -> Option<GpuIndex> {
    if entry.starts_with("GPU-") {
        let has_uuid = |&gpu: &GpuIndex| {
            node.gpu(gpu).uuid.as_ref().is_some_and(|uuid| uuid.0.starts_with(entry))
        };
        return left.iter().copied().find(has_uuid);
    }
    let number: usize = entry.parse().ok()?;
    if number.to_string() == entry { left.get(number).copied() } else { None }
}

/// The layer that leaves nothing, with the fix.
pub fn why_hidden(view: DeviceView, mask: &Mask) -> String {
    let (left, first) = (through_first(view, mask).len(), mask.get(ROCR));
    match (first, second_layer(mask)) {
        (Some(first), Some((name, value))) if left > 0 => format!(
            "{name}='{value}' hides every GPU, because it counts from 0 within the {} of {ROCR}='{first}'; unset {name}",
            counted(left, "GPU")
        ),
        (None, Some((name, value))) => hides_all(name, value, left),
        _ => hides_all(ROCR, first.unwrap_or_default(), view.openable().len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::test_node::{AMD_GPUS, TestNode, indices, masks_of};

    #[track_caller]
    fn assert_shows(variables: &str, expected: &[usize]) {
        let node = TestNode::new(AMD_GPUS);
        assert_eq!(visible(node.view(), &masks_of(variables)), indices(expected), "{variables}");
    }

    #[test]
    fn numbers_count_in_the_kernels_order() {
        assert_shows("", &[3, 2, 0, 1]);
        assert_shows("ROCR_VISIBLE_DEVICES=2,0", &[0, 3]);
        assert_shows("CUDA_VISIBLE_DEVICES=3 CUDA_DEVICE_ORDER=PCI_BUS_ID", &[1]);
    }

    #[test]
    fn the_second_layer_counts_what_the_first_leaves() {
        assert_shows("ROCR_VISIBLE_DEVICES=2,3 HIP_VISIBLE_DEVICES=1 CUDA_VISIBLE_DEVICES=0", &[1]);
        assert_shows("ROCR_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=2", &[]);
        assert_shows("HIP_VISIBLE_DEVICES= CUDA_VISIBLE_DEVICES=2", &[]);
    }

    #[test]
    fn a_partitions_uuid_is_ambiguous_only_to_the_first_layer() {
        assert_shows("ROCR_VISIBLE_DEVICES=gpu-CC,0", &[3]);
        assert_shows("ROCR_VISIBLE_DEVICES=GPU-aa", &[]);
        assert_shows("HIP_VISIBLE_DEVICES=GPU-aa", &[0]);
        assert_shows("HIP_VISIBLE_DEVICES=GPU-AA", &[]);
    }
}
