//! Which GPUs a process may use: `CUDA_VISIBLE_DEVICES`, read as CUDA reads it.

use crate::gpu::mask::leading_number;
use crate::node::{Gpu, GpuIndex, Node};

/// The GPUs that `mask` leaves visible, in the order of their ordinals.
///
/// `order` holds the GPUs that the process can open, in CUDA's order without a mask. As in CUDA,
/// the first entry that names no device ends the list, and a repeated device empties it.
pub fn through_mask(node: &Node, order: &[GpuIndex], mask: Option<&str>) -> Vec<GpuIndex> {
    let Some(mask) = mask else { return order.to_vec() };
    let mut visible = Vec::new();
    let mut seen = Vec::new();
    for entry in mask.split(',').map(str::trim) {
        let named = match leading_number(entry) {
            Some(number) => boards(node, order).into_iter().nth(number).unwrap_or_default(),
            None => by_uuid(node, order, entry),
        };
        let Some(&first) = named.first() else { break };
        if seen.contains(&first) {
            return Vec::new();
        }
        seen.push(first);
        visible.extend(named);
    }
    visible
}

/// A number in a mask counts boards, and so stands for all the slices of one in MIG mode.
pub fn boards(node: &Node, order: &[GpuIndex]) -> Vec<Vec<GpuIndex>> {
    let one_board = |a: &Gpu, b: &Gpu| a.slice.is_some() && a.board() == b.board();
    order.chunk_by(|&a, &b| one_board(node.gpu(a), node.gpu(b))).map(<[_]>::to_vec).collect()
}

/// The device that a UUID or a unique start of one names; for a board in MIG mode, its slices.
pub fn by_uuid(node: &Node, among: &[GpuIndex], entry: &str) -> Vec<GpuIndex> {
    let matching = |test: &dyn Fn(&Gpu) -> bool| -> Vec<GpuIndex> {
        among.iter().copied().filter(|&i| test(node.gpu(i))).collect()
    };
    let on_board =
        |gpu: &Gpu, prefix: &str| gpu.board().is_some_and(|uuid| uuid.starts_with(prefix));
    if entry.starts_with("GPU-") {
        let found = matching(&|gpu| on_board(gpu, entry));
        return if boards(node, &found).len() == 1 { found } else { Vec::new() };
    }
    let Some(slice_name) = entry.strip_prefix("MIG-") else { return Vec::new() };
    let found = match slice_name.split('/').collect::<Vec<_>>()[..] {
        [board, gpu_instance, compute_instance] => {
            let wanted = gpu_instance.parse().ok().zip(compute_instance.parse().ok());
            let instances = |gpu: &Gpu| gpu.slice.as_ref()?.instances;
            matching(&|gpu| wanted.is_some() && on_board(gpu, board) && instances(gpu) == wanted)
        }
        _ => matching(&|gpu| gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(entry))),
    };
    if found.len() == 1 { found } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visible(mask: &str) -> Vec<usize> {
        let node = crate::node::file::parse(
            r#"gpu = [
                { uuid = "GPU-aa11" }, { uuid = "GPU-aa22" }, { uuid = "GPU-bb33" },
                { uuid = "MIG-cc44", slice = { parent = "GPU-ee66", instances = [1, 0] } },
                { uuid = "MIG-dd55", slice = { parent = "GPU-ee66", instances = [2, 0] } },
            ]"#,
        )
        .unwrap();
        let order: Vec<_> = node.gpu_indices().collect();
        through_mask(&node, &order, Some(mask)).iter().map(|gpu| gpu.0).collect()
    }

    #[test]
    fn numbers_follow_cudas_grammar() {
        assert_eq!(visible("2, 0"), [2, 0]);
        assert_eq!(visible("0,2,-1,1"), [0, 2]);
        assert_eq!(visible("1,9,0"), [1]);
        assert_eq!(visible("1gpu2"), [1]);
        assert_eq!(visible("3"), [3, 4]);
        for hides_all in ["", "-1", "0,1,0", "NoDevFiles", "all"] {
            assert_eq!(visible(hides_all), [0usize; 0], "{hides_all}");
        }
    }

    #[test]
    fn uuids_may_be_shortened_while_they_stay_unique() {
        assert_eq!(visible("GPU-bb,GPU-aa2"), [2, 1]);
        assert_eq!(visible("GPU-bb,GPU-aa"), [2]);
        assert_eq!(visible("MIG-dd"), [4]);
        assert_eq!(visible("MIG-GPU-ee66/2/0"), [4]);
    }
}
