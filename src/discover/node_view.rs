//! A node together with the views that processes have of its GPUs.

use std::path::Path;
use std::time::Duration;

use super::assemble::assemble;
use super::cores;
use crate::fault::Fault;
use crate::gpu::monitor::LoadWatch;
use crate::gpu::{
    DeviceView, GpuScan, Inventory, Mask, Purpose, ScanNeeds, chosen_vendor, read_gpus, stack,
    vendor_of_saved,
};
use crate::node::{Node, Vendor, file};
use crate::options::Settings;
use crate::sys::Env;

/// A node, live or saved. A device cgroup can show each rank other GPUs, so the GPUs are scanned
/// once for each such view, and joined by key.
#[derive(Clone)]
pub struct NodeView {
    /// The node.
    pub node: Node,
    /// The scan of the process that read the node. A saved node has no scan.
    own: Option<GpuScan>,
    /// What other processes saw, by the key of their device view.
    others: Vec<(String, GpuScan)>,
    /// For a saved node, whose GPUs the job uses. A scan says that itself.
    saved_vendor: Vendor,
}

/// The GPUs of a live node, as they were scanned.
pub struct Scans {
    /// By the calling process.
    pub own: GpuScan,
    /// By one process of each other device view, with the view's key.
    pub others: Vec<(String, GpuScan)>,
}

impl NodeView {
    /// The saved node that the options name, or else this machine as the calling process sees it.
    /// The result can tell what `mask` leaves visible.
    pub fn read(
        env: &Env,
        settings: &Settings,
        mask: &Mask,
        purpose: Purpose,
    ) -> Result<NodeView, Fault> {
        match &settings.topology {
            Some(path) => NodeView::saved(path, settings),
            None => NodeView::live(env, || {
                chosen_vendor(env, settings.driver.vendor).map_err(Fault::usage)?;
                let needs = ScanNeeds { order: mask.needs_cuda_order(), links: true };
                let own = read_gpus(env, settings, needs, purpose);
                Ok(Scans { own, others: Vec::new() })
            }),
        }
    }

    /// The same with all the GPUs, whatever the process's mask, only to show them.
    pub fn look(env: &Env, settings: &Settings) -> Result<NodeView, Fault> {
        NodeView::read(env, settings, &Mask::default(), Purpose::Look)
    }

    /// A saved node.
    pub fn saved(path: &Path, settings: &Settings) -> Result<NodeView, Fault> {
        let node = file::load(path).map_err(Fault::usage)?;
        let saved_vendor = vendor_of_saved(&node, settings);
        Ok(NodeView { node, own: None, others: Vec::new(), saved_vendor })
    }

    /// This machine, with the GPUs that `scan` finds.
    pub fn live(env: &Env, scan: impl FnOnce() -> Result<Scans, Fault>) -> Result<NodeView, Fault> {
        // hwloc is quickest while the driver has started no thread.
        let cores = cores::read(env).map_err(Fault::failed)?;
        let Scans { own, others } = scan()?;
        let scans = [&own].into_iter().chain(others.iter().map(|(_, scan)| scan));
        let inventories: Vec<&Inventory> = scans.flatten().collect();
        let node = assemble(cores, &inventories);
        Ok(NodeView { node, own: Some(own), others, saved_vendor: Vendor::default() })
    }

    /// Whether the node came from a file.
    pub fn is_saved(&self) -> bool {
        self.own.is_none()
    }

    /// Opens a quick way to read the GPUs' load again. Not every driver has one, and there is
    /// none if some GPUs are seen only by other processes.
    pub fn watch_load(&self, limit: Duration) -> Option<Box<dyn LoadWatch>> {
        let inventory = self.own().inventory()?;
        if inventory.gpus.len() < self.node.gpus.len() {
            return None;
        }
        stack(inventory.vendor).watch_load(inventory, limit)
    }

    /// The device view of the process that read the node.
    pub fn own(&self) -> DeviceView<'_> {
        match &self.own {
            Some(scan) => DeviceView::live(&self.node, scan),
            None => DeviceView { node: &self.node, scan: None, vendor: self.saved_vendor },
        }
    }

    /// The device view that has this key.
    pub fn seen_by(&self, key: &str) -> DeviceView<'_> {
        match self.others.iter().find(|(other, _)| other == key) {
            Some((_, scan)) => DeviceView::live(&self.node, scan),
            None => self.own(),
        }
    }
}
