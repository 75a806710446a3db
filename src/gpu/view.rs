//! The GPUs of a node as one process sees them. A device cgroup can show each rank others.

use super::error::ScanError;
use super::health::Health;
use super::inventory::{GpuScan, Inventory};
use crate::node::{Gpu, GpuIndex, GpuKey, Node, Vendor};

/// A node, with what the driver showed one process of it.
#[derive(Clone, Copy)]
pub struct DeviceView<'a> {
    /// The node.
    pub node: &'a Node,
    /// What the driver showed. A saved node has none, and every process sees all of it.
    pub scan: Option<&'a GpuScan>,
    /// The vendor whose GPUs the process uses.
    pub vendor: Vendor,
}

impl<'a> DeviceView<'a> {
    /// The view of the process that made a scan.
    pub fn live(node: &'a Node, scan: &'a GpuScan) -> DeviceView<'a> {
        let vendor = scan.as_ref().map_or_else(ScanError::vendor, |inventory| inventory.vendor);
        DeviceView { node, scan: Some(scan), vendor }
    }

    /// Whether the node came from a file.
    pub fn is_saved(self) -> bool {
        self.scan.is_none()
    }

    /// What the driver listed.
    pub fn inventory(self) -> Option<&'a Inventory> {
        self.scan?.as_ref().ok()
    }

    /// Why it listed nothing.
    pub fn error(self) -> Option<&'a ScanError> {
        self.scan?.as_ref().err()
    }

    /// Whether the driver did not answer in time.
    pub fn is_hung(self) -> bool {
        self.error().is_some_and(ScanError::is_hang)
    }

    /// The driver's version.
    pub fn driver(self) -> Option<&'a str> {
        self.inventory()?.driver.as_deref()
    }

    /// A GPU's health; all unknown unless the scan was for a check.
    pub fn health(self, gpu: &Gpu) -> Health {
        let mut known = self.inventory().into_iter().flat_map(|inventory| &inventory.health);
        let key = gpu.slice.as_ref().map(|slice| GpuKey::from(&slice.parent)).or_else(|| gpu.key());
        let found = known.find(|(known, _)| Some(known) == key.as_ref());
        found.map(|(_, health)| *health).unwrap_or_default()
    }

    /// The GPUs that the process can open, in PCI order.
    pub fn openable(self) -> Vec<GpuIndex> {
        match self.scan {
            Some(Ok(inventory)) => inventory.indices_in(self.node),
            Some(Err(_)) => Vec::new(),
            None => self.node.gpus_of(self.vendor),
        }
    }
}
