//! Nodes for unit tests, each with what its driver would show.

use super::nvidia::DriverError;
use super::{DeviceView, Exposure, GpuScan, Inventory, Mask};
use crate::node::{GpuIndex, Node, Uuid};
use crate::sys::Env;
use crate::sys::command::Variable;

pub const THREE_GPUS: &str =
    r#"gpu = [{ uuid = "GPU-aa" }, { uuid = "GPU-bb" }, { uuid = "GPU-cc" }]"#;
pub const TWO_SLICES: &str = r#"gpu = [
    { uuid = "MIG-aa", slice = { parent = "GPU-ee", instances = [1, 0] } },
    { uuid = "MIG-bb", slice = { parent = "GPU-ee", instances = [2, 0] } },
]"#;

/// GPUs 0 and 1 are the partitions of one card. The runtime counts 3, 2, 0, 1.
pub const AMD_GPUS: &str = r#"gpu = [
    { vendor = "amd", pci = "03:00.0", part = 0, order = 4, uuid = "GPU-aa" },
    { vendor = "amd", pci = "03:00.0", part = 1, order = 5, uuid = "GPU-aa" },
    { vendor = "amd", pci = "43:00.0", order = 3, uuid = "GPU-bb" },
    { vendor = "amd", pci = "63:00.0", order = 2, uuid = "GPU-cc" },
]"#;
/// An integrated GPU, and two cards of two tiles.
pub const INTEL_GPUS: &str = r#"gpu = [
    { vendor = "intel", pci = "00:02.0", integrated = true },
    { vendor = "intel", pci = "18:00.0" }, { vendor = "intel", pci = "18:00.0" },
    { vendor = "intel", pci = "42:00.0" }, { vendor = "intel", pci = "42:00.0" },
]"#;

pub struct TestNode {
    pub node: Node,
    scan: GpuScan,
}

impl TestNode {
    /// From the text of a node file. The process can open every GPU.
    pub fn new(text: &str) -> TestNode {
        let node = crate::node::file::parse(text).unwrap();
        let (vendor, gpus) = (node.gpus[0].vendor, node.gpus.clone());
        let scan = Ok(Inventory { vendor, gpus, ..Inventory::default() });
        TestNode { node, scan }
    }

    pub fn failing(error: DriverError) -> TestNode {
        TestNode { scan: Err(error.into()), ..TestNode::new(THREE_GPUS) }
    }

    pub fn inventory(&mut self) -> &mut Inventory {
        self.scan.as_mut().unwrap()
    }

    pub fn view(&self) -> DeviceView<'_> {
        DeviceView::live(&self.node, &self.scan)
    }
}

pub fn mask_of(value: &str) -> Mask {
    Mask::of(&Env::of(&[("CUDA_VISIBLE_DEVICES", value)]))
}

/// From words such as `A=1 B=`.
pub fn masks_of(assignments: &str) -> Mask {
    let variables: Vec<_> =
        assignments.split(' ').filter_map(|word| word.split_once('=')).collect();
    Mask::of(&Env::of(&variables))
}

/// The variables that an exposure sets, as such words.
pub fn assignments(exposure: &Exposure) -> String {
    let word = |(name, value): Variable| Some(format!("{name}={}", value?.to_string_lossy()));
    exposure.variables().into_iter().filter_map(word).collect::<Vec<_>>().join(" ")
}

pub fn indices(numbers: &[usize]) -> Vec<GpuIndex> {
    numbers.iter().copied().map(GpuIndex).collect()
}

pub fn uuids(names: &[&str]) -> Vec<Uuid> {
    names.iter().map(|name| Uuid(name.to_string())).collect()
}
