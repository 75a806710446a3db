//! A node, in the layout of `nvidia-smi topo -m` and as JSON.

use serde_json::{Value, json};

use super::text::{columns, known, titles};
use crate::node::{ComputeMode, Core, Device, Gpu, Node};
use crate::units::counted;

const LEGEND: &str =
    "X self, NV# that many NVLinks, PIX one PCIe switch, PXB several, PHB one host bridge,
NODE one NUMA node, SYS (or SOC) across NUMA nodes, N/A unknown
";

fn label(device: Device) -> String {
    match device {
        Device::Gpu(index) => format!("GPU{index}"),
        Device::Nic(index) => format!("NIC{index}"),
    }
}

/// `n1: 2 sockets, 2 NUMA nodes, 40 cores, 80 CPUs, 2 GPUs`.
fn summary(node: &Node) -> String {
    let counts = [
        (node.cpus_by(|core| core.socket).len(), "socket"),
        (node.cpus_by(|core| core.numa).len(), "NUMA node"),
        (node.cores.len(), "core"),
        (node.cpus().len(), "CPU"),
    ];
    let known_parts =
        counts.into_iter().filter(|(count, _)| *count > 0).chain([(node.gpus.len(), "GPU")]);
    let parts: Vec<String> = known_parts.map(|(count, noun)| counted(count, noun)).collect();
    format!(
        "{}{}\n",
        node.name.as_ref().map_or(String::new(), |name| format!("{name}: ")),
        parts.join(", ")
    )
}

pub fn table(node: &Node) -> String {
    let devices = node.devices();
    if devices.is_empty() {
        return summary(node);
    }
    let labels = devices.iter().copied().map(label);
    let mut matrix = vec![
        [String::new()]
            .into_iter()
            .chain(labels)
            .chain(titles(["CPU Affinity", "NUMA Affinity"]))
            .collect(),
    ];
    let mut details = vec![titles(["GPU", "Name", "Free", "Total", "PCI", "UUID", ""])];
    let mut nics = String::new();
    for &device in &devices {
        let mut row = vec![label(device)];
        row.extend(devices.iter().map(|&other| known(node.links.get(device, other))));
        match device {
            Device::Gpu(index) => {
                let gpu = node.gpu(index);
                row.extend([known(gpu.cpu_list()), known(gpu.numa)]);
                let mode = if gpu.mode == ComputeMode::Shared {
                    String::new()
                } else {
                    format!("{:?}", gpu.mode).to_lowercase()
                };
                details.push(vec![
                    index.to_string(),
                    known(gpu.name.as_ref()),
                    known(gpu.free),
                    known(gpu.total),
                    known(gpu.pci),
                    known(gpu.uuid.as_ref()),
                    mode,
                ]);
            }
            Device::Nic(index) => {
                let nic = &node.nics[index];
                nics += &format!(
                    "{}: {}{}\n",
                    label(device),
                    nic.name,
                    if nic.down { " (down)" } else { "" }
                );
            }
        }
        matrix.push(row);
    }
    let sections = [summary(node), columns(&matrix), columns(&details), nics, LEGEND.into()];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn json(node: &Node, warnings: &[String]) -> Value {
    let links = |device| {
        node.gpu_indices()
            .map(|gpu| node.links.get(device, Device::Gpu(gpu)).map(|link| link.to_string()))
            .collect::<Vec<_>>()
    };
    let gpu = |(index, gpu): (usize, &Gpu)| {
        json!({
            "index": index, "uuid": gpu.uuid, "name": gpu.name, "pci": gpu.pci, "minor": gpu.minor,
            "cpus": gpu.cpu_list(), "numa": gpu.numa, "free_mib": gpu.free, "total_mib": gpu.total,
            "mode": gpu.mode, "mig_parent": gpu.slice.as_ref().map(|slice| &slice.parent),
        })
    };
    let nic = |(index, nic): (usize, &crate::node::Nic)| json!({"name": nic.name, "down": nic.down, "links": links(Device::Nic(index))});
    let parts = |part: fn(&Core) -> Option<u32>| node.cpus_by(part).into_iter();
    json!({
        "format": 1,
        "name": node.name,
        "gpus": node.gpus.iter().enumerate().map(gpu).collect::<Vec<_>>(),
        "nics": node.nics.iter().enumerate().map(nic).collect::<Vec<_>>(),
        "links": node.gpu_indices().map(|gpu| links(Device::Gpu(gpu))).collect::<Vec<_>>(),
        "sockets": parts(|core| core.socket).map(|(_, cpus)| cpus).collect::<Vec<_>>(),
        "numa_nodes": parts(|core| core.numa).map(|(id, cpus)| json!({"index": id, "cpus": cpus})).collect::<Vec<_>>(),
        "cores": node.cores.iter().map(|core| &core.cpus).collect::<Vec<_>>(),
        "warnings": warnings,
    })
}
