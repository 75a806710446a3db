//! `gpurun topo`: a node, in the layout of `nvidia-smi topo -m` and as JSON.

use serde::Serialize;
use strum::VariantArray;

use super::document::{Document, FORMAT};
use super::text::{columns, known, titles};
use crate::node::{
    ComputeMode, CpuSet, Device, DeviceMinor, Fabric, GpuIndex, Node, PciAddress, Uuid, Vendor,
};
use crate::units::{Mib, counted};

const PCIE_LEGEND: &str = "\
PIX: one PCIe switch; PXB: several switches;
PHB: one host bridge; NODE: one NUMA node; SYS or SOC: across NUMA nodes; N/A: unknown
";

/// A node.
#[derive(Serialize)]
pub struct NodeDocument<'a> {
    format: u32,
    /// Its host name.
    name: Option<&'a str>,
    /// Its GPUs, by index.
    gpus: Vec<NodeGpu<'a>>,
    /// Its network cards.
    nics: Vec<NodeNic<'a>>,
    /// For each GPU, its link to each GPU, in the words of `nvidia-smi topo -m`.
    links: Vec<Vec<Option<String>>>,
    /// The CPUs of each socket.
    sockets: Vec<CpuSet>,
    /// Its NUMA nodes.
    numa_nodes: Vec<NumaNodeCpus>,
    /// The CPUs of each core.
    cores: Vec<&'a CpuSet>,
    /// What could not be read.
    warnings: &'a [String],
    #[serde(skip)]
    node: &'a Node,
}

#[derive(Serialize)]
struct NodeGpu<'a> {
    /// Its number, in PCI order.
    index: GpuIndex,
    /// Its maker.
    vendor: Vendor,
    /// Its UUID.
    uuid: Option<&'a Uuid>,
    /// Its model.
    name: Option<&'a str>,
    /// Its PCI address.
    pci: Option<PciAddress>,
    /// For a partition or a tile, its number on its card.
    part: Option<u32>,
    /// The N of `/dev/nvidiaN`, or of `/dev/dri/renderDN`.
    minor: Option<DeviceMinor>,
    /// The CPUs next to it, as its source lists them.
    cpus: Option<String>,
    /// The NUMA node next to it.
    numa: Option<u32>,
    /// Its free memory.
    free_mib: Option<Mib>,
    /// All its memory.
    total_mib: Option<Mib>,
    /// Its compute mode.
    mode: ComputeMode,
    /// For a MIG slice, the UUID of the whole GPU.
    mig_parent: Option<&'a Uuid>,
    #[serde(skip)]
    address: Option<String>,
}

#[derive(Serialize)]
struct NodeNic<'a> {
    /// Its name, such as `mlx5_0`.
    name: &'a str,
    /// Whether its link is down.
    down: bool,
    /// Whether its device file cannot be opened.
    denied: bool,
    /// The kind of network that it is on.
    fabric: Option<Fabric>,
    /// The prefix of its InfiniBand subnet.
    subnet: Option<&'a str>,
    /// The speed of its port.
    port_gbps: Option<u32>,
    /// The speed of its PCIe link.
    pcie_gbps: Option<u32>,
    /// The CPUs next to it.
    cpus: Option<&'a CpuSet>,
    /// What its name was inferred from.
    named_after: Option<&'a str>,
    /// Its link to each GPU.
    links: Vec<Option<String>>,
}

#[derive(Serialize)]
struct NumaNodeCpus {
    /// Its number.
    index: u32,
    /// Its CPUs.
    cpus: CpuSet,
}

impl<'a> NodeDocument<'a> {
    pub fn new(node: &'a Node, warnings: &'a [String]) -> NodeDocument<'a> {
        let links = |device| {
            let link = |gpu| node.links.get(device, Device::Gpu(gpu)).map(|link| link.to_string());
            node.gpu_indices().map(link).collect()
        };
        let nics = node.nics.iter().enumerate().map(|(index, nic)| NodeNic {
            name: &nic.name,
            down: nic.down,
            denied: nic.denied,
            fabric: nic.fabric,
            subnet: nic.subnet.as_deref(),
            port_gbps: nic.port_gbps,
            pcie_gbps: nic.pcie_gbps,
            cpus: nic.cpus.as_ref(),
            named_after: nic.named_after.as_deref(),
            links: links(Device::Nic(index)),
        });
        let sockets = node.cpus_by(|core| core.socket).into_iter();
        let numa_nodes = node.cpus_by(|core| core.numa).into_iter();
        NodeDocument {
            format: FORMAT,
            name: node.name.as_deref(),
            gpus: node.gpu_indices().map(|index| NodeGpu::new(node, index)).collect(),
            nics: nics.collect(),
            links: node.gpu_indices().map(|gpu| links(Device::Gpu(gpu))).collect(),
            sockets: sockets.map(|(_, cpus)| cpus).collect(),
            numa_nodes: numa_nodes.map(|(index, cpus)| NumaNodeCpus { index, cpus }).collect(),
            cores: node.cores.iter().map(|core| &core.cpus).collect(),
            warnings,
            node,
        }
    }

    /// `n1: 2 sockets, 2 NUMA nodes, 40 cores, 80 CPUs, 2 GPUs`.
    fn summary(&self) -> String {
        let counts = [
            (self.sockets.len(), "socket"),
            (self.numa_nodes.len(), "NUMA node"),
            (self.cores.len(), "core"),
            (self.node.cpus().len(), "CPU"),
        ];
        let known_counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let mut parts: Vec<String> =
            known_counts.map(|(count, noun)| counted(count, noun)).collect();
        parts.push(counted(self.gpus.len(), "GPU"));
        let name = self.name.map_or(String::new(), |name| format!("{name}: "));
        let vendors = self.vendors();
        let makers = match vendors[..] {
            [] | [Vendor::Nvidia] => String::new(),
            _ => format!(
                " ({})",
                vendors.iter().map(Vendor::to_string).collect::<Vec<_>>().join(", ")
            ),
        };
        format!("{name}{}{makers}\n", parts.join(", "))
    }

    fn vendors(&self) -> Vec<Vendor> {
        let is_here = |vendor: &Vendor| self.gpus.iter().any(|gpu| gpu.vendor == *vendor);
        Vendor::VARIANTS.iter().copied().filter(is_here).collect()
    }

    fn legend(&self) -> String {
        let fabrics = match self.vendors()[..] {
            [] | [Vendor::Nvidia] => "X: the device itself; NV#: that many NVLinks;",
            [Vendor::Amd] => "X: the device itself; XGMI: Infinity Fabric;",
            [Vendor::Intel] => "X: the device itself, or a tile of its card;",
            _ => "X: the device itself; NV#: that many NVLinks; XGMI: Infinity Fabric;",
        };
        format!("{fabrics} {PCIE_LEGEND}")
    }

    fn link_table(&self, devices: &[Device]) -> String {
        let mut head = vec![String::new()];
        head.extend(devices.iter().copied().map(label));
        head.extend(titles(["CPU Affinity", "NUMA Affinity"]));
        let mut rows = vec![head];
        for &device in devices {
            let mut row = vec![label(device)];
            row.extend(devices.iter().map(|&other| known(self.node.links.get(device, other))));
            if let Device::Gpu(index) = device {
                let gpu = &self.gpus[index.0];
                row.extend([known(gpu.cpus.as_ref()), known(gpu.numa)]);
            }
            rows.push(row);
        }
        columns(&rows)
    }

    fn gpu_table(&self) -> String {
        let mut rows = vec![titles(["GPU", "Name", "Free", "Total", "PCI", "UUID", ""])];
        rows.extend(self.gpus.iter().map(NodeGpu::row));
        let mut in_runtime = self.node.gpus_of(Vendor::Amd);
        in_runtime.sort_by_key(|&gpu| self.node.gpu(gpu).order);
        if !in_runtime.is_sorted() {
            rows[0][6] = "In masks".into();
            for (number, gpu) in in_runtime.iter().enumerate() {
                rows[gpu.0 + 1][6] = number.to_string();
            }
        }
        columns(&rows)
    }

    fn nic_table(&self) -> String {
        if self.nics.is_empty() {
            return String::new();
        }
        let mut rows = vec![titles(["NIC", "Name", "Fabric", "Port speed", "PCIe speed", ""])];
        rows.extend(self.nics.iter().enumerate().map(|(index, nic)| nic.row(index)));
        columns(&rows)
    }
}

impl Document for NodeDocument<'_> {
    fn text(&self) -> String {
        let devices = self.node.devices();
        let mut sections = vec![self.summary()];
        if !devices.is_empty() {
            let tables = [self.link_table(&devices), self.gpu_table(), self.nic_table()];
            sections.extend(tables.into_iter().filter(|table| !table.is_empty()));
            sections.push(self.legend());
        }
        sections.join("\n")
    }

    fn warnings(&self) -> &[String] {
        self.warnings
    }
}

impl NodeGpu<'_> {
    fn new(node: &Node, index: GpuIndex) -> NodeGpu<'_> {
        let gpu = node.gpu(index);
        NodeGpu {
            index,
            vendor: gpu.vendor,
            uuid: gpu.uuid.as_ref(),
            name: gpu.name.as_deref(),
            pci: gpu.pci,
            part: gpu.part,
            address: gpu.address(),
            minor: gpu.minor,
            cpus: gpu.cpu_list(),
            numa: gpu.numa,
            free_mib: gpu.free,
            total_mib: gpu.total,
            mode: gpu.mode,
            mig_parent: gpu.slice.as_ref().map(|slice| &slice.parent),
        }
    }

    fn row(&self) -> Vec<String> {
        let mode = match self.mode {
            ComputeMode::Shared => "",
            ComputeMode::Exclusive => "exclusive",
            ComputeMode::Prohibited => "prohibited",
        };
        vec![
            self.index.to_string(),
            known(self.name),
            known(self.free_mib),
            known(self.total_mib),
            known(self.address.as_ref()),
            known(self.uuid),
            mode.into(),
        ]
    }
}

impl NodeNic<'_> {
    fn row(&self, index: usize) -> Vec<String> {
        let speed = |gbps: Option<u32>| known(gbps.map(|gbps| format!("{gbps} Gb/s")));
        let note = match self.named_after {
            _ if self.down => "down".into(),
            _ if self.denied => "no access".into(),
            Some(source) => format!("name inferred from {source}"),
            None => String::new(),
        };
        vec![
            // As in nvidia-smi's legend, so that the output can be read back as a table.
            format!("{}:", label(Device::Nic(index))),
            self.name.into(),
            known(self.fabric),
            speed(self.port_gbps),
            speed(self.pcie_gbps),
            note,
        ]
    }
}

fn label(device: Device) -> String {
    match device {
        Device::Gpu(index) => format!("GPU{index}"),
        Device::Nic(index) => format!("NIC{index}"),
    }
}
