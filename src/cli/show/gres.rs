//! A node's lines for Slurm's `gres.conf`.

use crate::fault::Fault;
use crate::node::{Device, Link, Node};
use crate::sys::IdSet;

/// Keeps what may stand in a value of `gres.conf`.
fn word(text: &str) -> String {
    text.trim()
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' })
        .collect()
}

pub fn lines(node: &Node, warnings: &mut Vec<String>) -> Result<String, Fault> {
    if node.gpus.is_empty() {
        return Err(Fault::failed(
            "--gres-conf: the node shows no GPU; run it on a GPU node, or give --topology",
        ));
    }
    if node.gpus.iter().any(|gpu| gpu.slice.is_some()) {
        return Err(Fault::failed(
            "--gres-conf: MIG slices need several device files each; use AutoDetect=nvml",
        ));
    }
    let whole_sockets = |cores: &IdSet| {
        let inside = |i: usize| cores.contains(i as u32);
        (1..node.cores.len()).all(|i| {
            inside(i) == inside(i - 1)
                || node.cores[i].socket.is_none()
                || node.cores[i].socket != node.cores[i - 1].socket
        })
    };
    let (mut text, mut partial) = (String::new(), false);
    for index in node.gpu_indices() {
        let gpu = node.gpu(index);
        let mut fields = Vec::from_iter(
            node.name
                .as_ref()
                .map(|name| format!("NodeName={}", word(name.split('.').next().unwrap_or(name)))),
        );
        fields.push("Name=gpu".into());
        fields.extend(gpu.name.as_ref().map(|name| format!("Type={}", word(name).to_lowercase())));
        fields.push(format!(
            "File=/dev/nvidia{}",
            gpu.minor.map_or(index.0, |minor| minor.0 as usize)
        ));
        // Slurm numbers cores socket by socket, whatever the kernel calls their CPUs.
        let cores: IdSet = (0..node.cores.len())
            .filter(|&i| gpu.cpus.as_ref().is_some_and(|cpus| node.cores[i].cpus.intersects(cpus)))
            .collect();
        partial |= !whole_sockets(&cores);
        fields.extend((!cores.is_empty()).then(|| format!("Cores={cores}")));
        let nvlinks = node.gpu_indices().map(|other| {
            match node.links.get(Device::Gpu(index), Device::Gpu(other)) {
                Some(Link::Same) => -1,
                Some(Link::NvLink(count)) => i32::from(count),
                _ => 0,
            }
        });
        if nvlinks.clone().any(|count| count > 0) {
            fields.push(format!(
                "Links={}",
                nvlinks.map(|count| count.to_string()).collect::<Vec<_>>().join(",")
            ));
        }
        text += &(fields.join(" ") + "\n");
    }
    let doubts = [
        (
            node.gpus.iter().any(|gpu| gpu.minor.is_none()),
            "the file gives no device files, so File= assumes NVIDIA's in PCI order; run this on the node to be sure",
        ),
        (
            node.cores.iter().any(|core| core.socket.is_none()),
            "the file lists only the cores next to a GPU, so Cores= is right only if those are all the node's",
        ),
        (
            partial,
            "some Cores= cover part of a socket, and Slurm matches GPUs by socket; see SlurmdParameters=numa_node_as_socket",
        ),
    ];
    warnings.extend(
        doubts.into_iter().filter(|(applies, _)| *applies).map(|(_, doubt)| doubt.to_owned()),
    );
    Ok(text)
}
