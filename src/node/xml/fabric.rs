//! NVLink and XGMI, from the bandwidth matrices of an hwloc file.

use std::collections::HashMap;

use super::pci::PciType;
use super::tree::{Matrix, Tree};
use crate::node::text::ParseError;
use crate::node::{Device, Gpu, GpuIndex, Link, Node};

/// A matrix has a row for each GPU, and for each switch port or CPU that one is linked to.
const MAX_SIDE: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum End {
    Gpu(usize),
    Switch,
    Other,
}

/// `gpus` holds each GPU's object in the tree.
pub(super) fn read(tree: &Tree, gpus: &[usize], node: &mut Node) -> Result<(), ParseError> {
    for name in ["NVLinkBandwidth", "XGMIBandwidth"] {
        let Some(matrix) = tree.matrices.iter().find(|matrix| matrix.name == name) else {
            continue;
        };
        let side = matrix.indexes.split_whitespace().count();
        if side > MAX_SIDE {
            let cause = format!("{name} has more than the limit of {MAX_SIDE} rows");
            return Err(ParseError::new(matrix.line, cause));
        }
        let ends = ends(tree, matrix, gpus);
        let values = matrix.values.split_whitespace().take(side * side + 1);
        let values: Option<Vec<u64>> = values.map(|value| value.parse().ok()).collect();
        let values = values.filter(|values| values.len() == side * side);
        let values = values.ok_or_else(|| {
            ParseError::new(
                matrix.line,
                format!("{name} is not a square of numbers; export the file again"),
            )
        })?;

        let mut direct = HashMap::new();
        let mut switched = vec![0u64; gpus.len()];
        for (cell, &bandwidth) in values.iter().enumerate() {
            match (ends[cell / ends.len()], ends[cell % ends.len()]) {
                (End::Gpu(a), End::Gpu(b)) => drop(direct.insert((a, b), bandwidth)),
                (End::Gpu(a), End::Switch) => switched[a] = switched[a].saturating_add(bandwidth),
                _ => {}
            }
        }
        for (a, b) in (0..gpus.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let bandwidth =
                direct.get(&(a, b)).copied().unwrap_or(0).max(switched[a].min(switched[b]));
            let link = match bandwidth {
                0 => continue,
                _ if name == "XGMIBandwidth" => Link::Xgmi,
                _ => Link::NvLink((bandwidth / link_bandwidth(&node.gpus[a])).clamp(1, 255) as u8),
            };
            node.links.set(Device::Gpu(GpuIndex(a)), Device::Gpu(GpuIndex(b)), link);
        }
    }
    Ok(())
}

fn ends(tree: &Tree, matrix: &Matrix, gpus: &[usize]) -> Vec<End> {
    let numbered = tree
        .objects
        .iter()
        .enumerate()
        .filter_map(|(i, object)| Some((object.get("gp_index")?, i)));
    let objects: HashMap<&str, usize> = numbered.collect();
    let end = |index: usize| {
        let object = &tree.objects[index];
        let is_switch = object.get("subtype") == Some("NVSwitch")
            || PciType::of(object).is_some_and(|kind| kind.is_nvswitch());
        match tree.lineage(index).find_map(|(i, _)| gpus.iter().position(|&gpu| gpu == i)) {
            Some(gpu) => End::Gpu(gpu),
            None if is_switch => End::Switch,
            None => End::Other,
        }
    };
    let ids =
        matrix.indexes.split_whitespace().map(|entry| entry.rsplit(':').next().unwrap_or(entry));
    ids.map(|id| objects.get(id).map_or(End::Other, |&index| end(index))).collect()
}

/// What hwloc counts for one link, in MB/s: NVLink 1 (Pascal), 5 (Blackwell), or 2 to 4.
fn link_bandwidth(gpu: &Gpu) -> u64 {
    let is = |models: &[&str]| {
        models.iter().any(|model| gpu.name.as_ref().is_some_and(|name| name.contains(model)))
    };
    if is(&["P100"]) {
        20_000
    } else if is(&["B100", "B200", "B300"]) {
        50_000
    } else {
        25_000
    }
}
