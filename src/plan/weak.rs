//! GPUs that are there for the display, and would hold back any job that they were part of.

use crate::node::{GpuIndex, Node};
use crate::units::Mib;

/// A card with more memory than this was bought to compute on, whatever stands beside it.
const LARGEST_WEAK: Mib = Mib(12 << 10);

/// A weak card has at most this share of the usual memory: a quarter, and some room for drivers
/// that report a little less than a card has.
const WEAK_PERCENT: u64 = 27;

/// Those of `gpus` that are integrated and stand beside cards, or are far smaller than the middle
/// one. A part of a card is as small as it was meant to be.
pub fn weak_gpus(node: &Node, gpus: &[GpuIndex]) -> Vec<GpuIndex> {
    let size = |&index: &GpuIndex| {
        let gpu = node.gpu(index);
        if gpu.slice.is_some() || gpu.part.is_some() || gpu.integrated { None } else { gpu.total }
    };
    let mut sizes: Vec<Mib> = gpus.iter().filter_map(size).collect();
    sizes.sort_unstable();
    let usual = sizes.get(sizes.len() / 2).copied().unwrap_or_default();
    let is_small = |total: Mib| total <= LARGEST_WEAK && total.0 * 100 / WEAK_PERCENT <= usual.0;
    let has_card = gpus.iter().any(|&gpu| !node.gpu(gpu).integrated);
    let is_weak = |&gpu: &GpuIndex| {
        size(&gpu).is_some_and(is_small) || (has_card && node.gpu(gpu).integrated)
    };
    gpus.iter().copied().filter(is_weak).collect()
}
