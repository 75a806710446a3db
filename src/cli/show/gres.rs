//! A node's lines for Slurm's `gres.conf`.

use crate::fault::Fault;
use crate::gpu::device_files::render_file;
use crate::node::{Device, DeviceMinor, Gpu, GpuIndex, Link, Node, Vendor};
use crate::sys::{IdSet, without_domain};

/// One line for each of a vendor's device files. What may be wrong in them is added to `warnings`.
pub fn lines(node: &Node, vendor: Vendor, warnings: &mut Vec<String>) -> Result<String, Fault> {
    let mut gpus = node.gpus_of(vendor);
    if gpus.is_empty() {
        return Err(Fault::failed(
            "--gres-conf: the node shows no GPU; run it on a GPU node, or give --topology",
        ));
    }
    if node.gpus.iter().any(|gpu| gpu.slice.is_some()) {
        return Err(Fault::failed(
            "--gres-conf: MIG slices need several device files each; use AutoDetect=nvml",
        ));
    }
    // Slurm writes a line's number in the mask, so the lines are in the runtime's order.
    gpus.sort_by_key(|&gpu| {
        (node.gpu(gpu).order, vendor == Vendor::Intel && node.gpu(gpu).integrated)
    });
    if vendor == Vendor::Intel {
        // The tiles of a card share its file.
        gpus = node.cards(&gpus).iter().map(|tiles| tiles[0]).collect();
    }
    warnings.extend(doubts(node, &gpus));
    Ok((0..gpus.len()).map(|place| line(node, &gpus, place)).collect())
}

fn line(node: &Node, gpus: &[GpuIndex], place: usize) -> String {
    let index = gpus[place];
    let gpu = node.gpu(index);
    let mut fields = Vec::new();
    if let Some(name) = &node.name {
        let short_name = without_domain(name);
        fields.push(format!("NodeName={}", word(short_name)));
    }
    fields.push("Name=gpu".into());
    if let Some(model) = &gpu.name {
        let name = if gpu.vendor.is_nvidia() { word(model) } else { plain_words(model) };
        fields.push(format!("Type={}", name.to_lowercase()));
    }
    fields.push(format!("File={}", device_file(gpu, place as u32)));
    let cores = cores_next_to(node, index);
    if !cores.is_empty() {
        fields.push(format!("Cores={cores}"));
    }
    let links: Vec<i32> = gpus.iter().map(|&other| link_count(node, index, other)).collect();
    if links.iter().any(|&count| count > 0) {
        let counts: Vec<String> = links.iter().map(ToString::to_string).collect();
        fields.push(format!("Links={}", counts.join(",")));
    }
    // Without a flag Slurm sets every vendor's mask, and HIP applies two of them in turn.
    match gpu.vendor {
        Vendor::Nvidia => {}
        Vendor::Amd => fields.push("Flags=amd_gpu_env".into()),
        Vendor::Intel => fields.push("Flags=intel_gpu_env".into()),
    }
    fields.join(" ") + "\n"
}

/// Where the node does not say, the files are taken to be numbered like the lines.
fn device_file(gpu: &Gpu, place: u32) -> String {
    const FIRST_RENDER_MINOR: u32 = 128;
    if gpu.vendor.is_nvidia() {
        return format!("/dev/nvidia{}", gpu.minor.unwrap_or(DeviceMinor(place)));
    }
    render_file(gpu.minor.unwrap_or(DeviceMinor(FIRST_RENDER_MINOR + place))).display().to_string()
}

/// Keeps what may stand in a value of `gres.conf`.
fn word(text: &str) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.trim().chars().map(|c| if is_allowed(c) { c } else { '_' }).collect()
}

/// The same for a name such as `Intel(R) Max [1550]`.
fn plain_words(text: &str) -> String {
    let joined = word(&text.replace("(R)", "").replace("(TM)", ""));
    joined.split('_').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_")
}

/// Slurm numbers cores socket by socket, whatever the kernel calls their CPUs.
fn cores_next_to(node: &Node, gpu: GpuIndex) -> IdSet {
    let Some(cpus) = &node.gpu(gpu).cpus else { return IdSet::default() };
    (0..node.cores.len()).filter(|&core| node.cores[core].cpus.intersects(cpus)).collect()
}

/// How many links of the vendor's own fabric join two GPUs, with -1 for the GPU itself.
fn link_count(node: &Node, gpu: GpuIndex, other: GpuIndex) -> i32 {
    match node.links.get(Device::Gpu(gpu), Device::Gpu(other)) {
        _ if gpu == other => -1,
        Some(Link::NvLink(count)) => i32::from(count),
        Some(Link::Xgmi) => 1,
        _ => 0,
    }
}

fn splits_a_socket(node: &Node, cores: &IdSet) -> bool {
    (1..node.cores.len()).any(|i| {
        let socket = node.cores[i].socket;
        let is_edge = cores.contains(i as u32) != cores.contains(i as u32 - 1);
        is_edge && socket.is_some() && socket == node.cores[i - 1].socket
    })
}

fn doubts(node: &Node, gpus: &[GpuIndex]) -> Vec<String> {
    let mut doubts = Vec::new();
    if let Some(gpu) = gpus.iter().map(|&gpu| node.gpu(gpu)).find(|gpu| gpu.minor.is_none()) {
        doubts.push(format!(
            "the node file names no device files, so File= assumes {}'s, in PCI order; \
             run this on the node to be sure",
            gpu.vendor
        ));
    }
    if node.cores.iter().any(|core| core.socket.is_none()) {
        doubts.push(
            "the node file lists only the cores next to a GPU, \
             so Cores= is right only if the node has no other cores"
                .into(),
        );
    }
    if gpus.iter().any(|&gpu| splits_a_socket(node, &cores_next_to(node, gpu))) {
        doubts.push(
            "some Cores= cover part of a socket, and Slurm matches GPUs by socket; \
             see SlurmdParameters=numa_node_as_socket"
                .into(),
        );
    }
    if node.gpus.iter().any(|gpu| gpu.vendor != node.gpu(gpus[0]).vendor) {
        doubts.push("the node has GPUs of other vendors too; give --vendor for their lines".into());
    }
    doubts
}
