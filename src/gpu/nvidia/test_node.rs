//! Nodes for unit tests, each with what its driver would show.

use super::{DeviceView, DriverError, GpuScan, Inventory, Mask};
use crate::node::{GpuIndex, Node, Uuid};
use crate::sys::Env;

pub const THREE_GPUS: &str =
    r#"gpu = [{ uuid = "GPU-aa" }, { uuid = "GPU-bb" }, { uuid = "GPU-cc" }]"#;
pub const TWO_SLICES: &str = r#"gpu = [
    { uuid = "MIG-aa", slice = { parent = "GPU-ee", instances = [1, 0] } },
    { uuid = "MIG-bb", slice = { parent = "GPU-ee", instances = [2, 0] } },
]"#;

pub struct TestNode {
    pub node: Node,
    scan: GpuScan,
}

impl TestNode {
    /// From the text of a node file. The process can open every GPU.
    pub fn new(text: &str) -> TestNode {
        let node = crate::node::file::parse(text).unwrap();
        let scan = Ok(Inventory { gpus: node.gpus.clone(), ..Inventory::default() });
        TestNode { node, scan }
    }

    pub fn failing(error: DriverError) -> TestNode {
        TestNode { scan: Err(error), ..TestNode::new(THREE_GPUS) }
    }

    pub fn inventory(&mut self) -> &mut Inventory {
        self.scan.as_mut().unwrap()
    }

    pub fn view(&self) -> DeviceView<'_> {
        DeviceView { node: &self.node, scan: Some(&self.scan) }
    }
}

pub fn mask_of(value: &str) -> Mask {
    Mask::of(&Env::of(&[("CUDA_VISIBLE_DEVICES", value)]))
}

pub fn indices(numbers: &[usize]) -> Vec<GpuIndex> {
    numbers.iter().copied().map(GpuIndex).collect()
}

pub fn uuids(names: &[&str]) -> Vec<Uuid> {
    names.iter().map(|name| Uuid(name.to_string())).collect()
}
