//! gpurun's own node format: short enough to type, and complete enough to save any node.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::checks::{RepeatedCpu, check_count, first_repeat};
use super::link::LinkError;
use super::text::{ParseError, line_at};
use super::{
    ComputeMode, Core, CpuSet, Device, DeviceMinor, Fabric, Gpu, GpuProcess, Link, Nic, Node,
    PciAddress, Slice, Uuid, Vendor, inferred, toml_text,
};
use crate::units::Mib;

const FORMAT: u32 = 1;
const UNKNOWN_LINK: &str = "?";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeFile {
    format: Option<Spanned<u32>>,
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cpu: Vec<Spanned<CpuTable>>,
    #[serde(default)]
    gpu: Vec<Spanned<GpuTable>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nic: Vec<Spanned<NicTable>>,
}

#[derive(Deserialize)]
struct FormatKey {
    format: Option<Spanned<u32>>,
}

/// Cores that share a socket, NUMA node and L3 cache.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CpuTable {
    socket: Option<u32>,
    numa: Option<u32>,
    l3: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    slow: bool,
    /// Cores of one thread each.
    cpus: Option<CpuSet>,
    /// Cores by their threads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    cores: Vec<CpuSet>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GpuTable {
    #[serde(default, skip_serializing_if = "Vendor::is_nvidia")]
    vendor: Vendor,
    name: Option<String>,
    uuid: Option<Uuid>,
    capability: Option<(u32, u32)>,
    pci: Option<PciAddress>,
    part: Option<u32>,
    order: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    integrated: bool,
    minor: Option<DeviceMinor>,
    cpus: Option<Spanned<String>>,
    numa: Option<u32>,
    free: Option<Size>,
    total: Option<Size>,
    busy: Option<u32>,
    mode: Option<ComputeMode>,
    links: Option<Spanned<Vec<String>>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    process: Vec<GpuProcess>,
    unlisted: Option<Size>,
    slice: Option<Slice>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NicTable {
    name: String,
    port: Option<u32>,
    down: Option<bool>,
    denied: Option<bool>,
    fabric: Option<Fabric>,
    subnet: Option<String>,
    port_gbps: Option<NonZeroU32>,
    pcie_gbps: Option<NonZeroU32>,
    cpus: Option<CpuSet>,
    named_after: Option<String>,
    links: Option<Spanned<Vec<String>>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Size(Mib);

impl From<Size> for String {
    fn from(size: Size) -> String {
        size.0.exact()
    }
}

impl TryFrom<String> for Size {
    type Error = crate::units::UnitError;

    fn try_from(text: String) -> Result<Size, Self::Error> {
        text.parse().map(Size)
    }
}

/// Whether a line starts one of our tables or keys, however it is spaced, quoted or capitalised.
fn is_toml(text: &str) -> bool {
    let is_spacing = |c: char| !c.is_ascii_graphic() && c != '\0';
    let lines = text.lines().map(|line| line.trim_start_matches(is_spacing));
    lines.filter(|line| line.starts_with(['[', 'g', 'f'])).any(|line| {
        let bare = line.chars().filter(|&c| !is_spacing(c) && c != '"').take_while(|&c| c != '#');
        let start = bare.take(8).collect::<String>().to_ascii_lowercase();
        // In a log, `[gpu]` may be a prefix, and `format=` any program's setting.
        let version = start.strip_prefix("format=");
        ["[[gpu", "[[cpu", "[[nic", "gpu=[{"].iter().any(|sign| start.starts_with(sign))
            || ["[gpu]", "gpu=[", "gpu=[]"].contains(&start.as_str())
            || version.is_some_and(|rest| !rest.starts_with(|c: char| !c.is_ascii_digit()))
    })
}

/// Reads the node in `text`; `None` if there is no sign of this format.
pub(super) fn read(text: &str) -> Result<Option<Node>, ParseError> {
    if !is_toml(text) {
        return Ok(None);
    }
    let file: NodeFile = toml_text::parse(text).or_else(|error| {
        // A newer file is not to be blamed for its newer keys.
        check_format(text, toml_text::parse::<FormatKey>(text)?.format)?;
        Err(error)
    })?;
    check_format(text, file.format)?;
    check_count(file.gpu.len(), "GPUs", line_of_last(text, &file.gpu))?;
    check_count(file.nic.len(), "NICs", line_of_last(text, &file.nic))?;

    let mut node = Node { name: file.name, warnings: file.warnings, ..Node::default() };
    node.cores = cores(text, &file.cpu)?;
    let listed = node.cpus();
    for table in &file.gpu {
        let gpu = gpu(text, table, &listed)?;
        add_gpu(&mut node, gpu).map_err(|cause| ParseError::at(text, table.span().start, cause))?;
    }
    node.nics = file.nic.iter().map(|table| nic(table.get_ref())).collect();
    let gpu_rows = file.gpu.iter().map(|table| &table.get_ref().links);
    let nic_rows = file.nic.iter().map(|table| &table.get_ref().links);
    for (device, row) in node.devices().into_iter().zip(gpu_rows.chain(nic_rows)) {
        let Some(row) = row else { continue };
        read_links(&mut node, device, row.get_ref())
            .map_err(|cause| ParseError::at(text, row.span().start, cause))?;
    }
    if file.cpu.is_empty() {
        inferred::cores_from_gpus(&mut node);
    }
    Ok(Some(node))
}

fn line_of_last<T>(text: &str, tables: &[Spanned<T>]) -> usize {
    line_at(text, tables.last().map_or(0, |table| table.span().start))
}

fn check_format(text: &str, format: Option<Spanned<u32>>) -> Result<(), ParseError> {
    match format {
        Some(format) if *format.get_ref() != FORMAT => {
            let cause = format!(
                "format {format} is unknown to this gpurun, which reads format {FORMAT}; use a newer gpurun"
            );
            Err(ParseError::at(text, format.span().start, cause))
        }
        _ => Ok(()),
    }
}

fn cores(text: &str, tables: &[Spanned<CpuTable>]) -> Result<Vec<Core>, ParseError> {
    let (mut cores, mut offsets) = (Vec::new(), Vec::new());
    for table in tables {
        let CpuTable { socket, numa, l3, slow, cpus, cores: listed } = table.get_ref();
        let single = cpus.iter().flat_map(CpuSet::iter).map(|cpu| CpuSet::from_iter([cpu]));
        for cpus in single.chain(listed.iter().filter(|core| !core.is_empty()).cloned()) {
            cores.push(Core { cpus, socket: *socket, numa: *numa, l3: *l3, slow: *slow });
            offsets.push(table.span().start);
        }
        if cores.len() > crate::sys::MAX_CPUS as usize {
            break; // One of them is a repeat.
        }
    }
    match first_repeat(cores.iter().map(|core| &core.cpus)) {
        Some(RepeatedCpu { cpu, core }) => Err(ParseError::at(
            text,
            offsets[core],
            format!("CPU {cpu} is listed twice; keep it in one core"),
        )),
        None => Ok(cores),
    }
}

fn gpu(text: &str, spanned: &Spanned<GpuTable>, listed: &CpuSet) -> Result<Gpu, ParseError> {
    let table = spanned.get_ref();
    let mut gpu = Gpu {
        vendor: table.vendor,
        name: table.name.clone(),
        uuid: table.uuid.clone(),
        capability: table.capability,
        pci: table.pci,
        part: table.part,
        order: table.order,
        integrated: table.integrated,
        minor: table.minor,
        numa: table.numa,
        free: table.free.map(|size| size.0),
        total: table.total.map(|size| size.0),
        busy: table.busy,
        mode: table.mode.unwrap_or_default(),
        processes: table.process.clone(),
        unlisted: table.unlisted.map(|size| size.0),
        slice: table.slice.clone(),
        ..Gpu::default()
    };
    if let Some(list) = &table.cpus {
        let fault = |cause: String| ParseError::at(text, list.span().start, cause);
        gpu.set_cpu_list(list.get_ref()).map_err(|error| fault(error.to_string()))?;
        if gpu.cpus.as_ref().is_some_and(|cpus| !listed.is_empty() && !cpus.intersects(listed)) {
            return Err(fault(format!(
                "no [[cpu]] table has any of this GPU's CPUs ({list}); add them to one"
            )));
        }
    }
    if let (Some(free), Some(total)) = (gpu.free, gpu.total)
        && free > total
    {
        let cause = format!("free ({free}) is more than total ({total}); correct one of them");
        return Err(ParseError::at(text, spanned.span().start, cause));
    }
    Ok(gpu)
}

/// GPUs of AMD or Intel that have one address and no numbers are the parts of a card, in order.
fn add_gpu(node: &mut Node, mut gpu: Gpu) -> Result<(), String> {
    if gpu.vendor.is_nvidia() {
        if gpu.part.is_some() {
            return Err("part is for AMD's partitions and Intel's tiles; add the vendor".into());
        }
        if let Some(uuid) = &gpu.uuid
            && node.gpus.iter().any(|other| other.uuid == gpu.uuid)
        {
            return Err(format!("an earlier GPU has the UUID {uuid} too; give each GPU its own"));
        }
    } else if let Some(card) = gpu.pci {
        let is_on_card = |other: &&mut Gpu| other.vendor == gpu.vendor && other.pci == gpu.pci;
        if let Some(earlier) = node.gpus.iter_mut().rfind(is_on_card) {
            let last = *earlier.part.get_or_insert(0);
            let part = *gpu.part.get_or_insert(last.saturating_add(1));
            if part <= last {
                return Err(format!(
                    "part {part} of {card} comes after its part {last}; list each part once, in order"
                ));
            }
        }
    }
    node.gpus.push(gpu);
    Ok(())
}

fn nic(table: &NicTable) -> Nic {
    Nic {
        name: table.name.clone(),
        port: table.port,
        down: table.down == Some(true),
        denied: table.denied == Some(true),
        fabric: table.fabric.or(Fabric::by_name(&table.name)),
        subnet: table.subnet.clone(),
        port_gbps: table.port_gbps.map(NonZeroU32::get),
        pcie_gbps: table.pcie_gbps.map(NonZeroU32::get),
        cpus: table.cpus.clone().filter(|cpus| !cpus.is_empty()),
        named_after: table.named_after.clone(),
    }
}

/// What can be wrong with the `links` of a GPU or a NIC.
#[derive(Debug, thiserror::Error)]
enum LinksError {
    #[error("links has a length of {0}; give one entry for each GPU, then one for each NIC")]
    Length(usize),
    #[error(transparent)]
    Label(#[from] LinkError),
    #[error(
        "links has {given} where {known} is expected; a link is the same from both ends, and X from a device to itself"
    )]
    Conflict { given: Link, known: Link },
}

fn read_links(node: &mut Node, device: Device, row: &[String]) -> Result<(), LinksError> {
    let devices = node.devices();
    if row.len() != devices.len() && row.len() != node.gpus.len() {
        return Err(LinksError::Length(row.len()));
    }
    for (other, label) in devices.into_iter().zip(row).filter(|(_, label)| *label != UNKNOWN_LINK) {
        let link: Link = label.parse()?;
        match node.links.get(device, other) {
            Some(known) if known != link => {
                return Err(LinksError::Conflict { given: link, known });
            }
            _ => node.links.set(device, other, link),
        }
    }
    Ok(())
}

/// The node as a file that reads back to the same node.
pub fn write(node: &Node) -> Result<String, toml::ser::Error> {
    fn unplaced<T>(value: T) -> Spanned<T> {
        Spanned::new(0..0, value)
    }
    let devices = node.devices();
    let links = |device| {
        let label = |&other: &Device| {
            node.links.get(device, other).map_or(UNKNOWN_LINK.into(), |l| l.to_string())
        };
        Some(unplaced(devices.iter().map(label).collect()))
    };
    let cpu = |cores: &[Core]| {
        let sets: Vec<CpuSet> = cores.iter().map(|core| core.cpus.clone()).collect();
        let plain = sets.iter().all(|set| set.len() == 1) && sets.is_sorted();
        let (cpus, listed) =
            if plain { (Some(CpuSet::union(&sets)), Vec::new()) } else { (None, sets) };
        unplaced(CpuTable {
            socket: cores[0].socket,
            numa: cores[0].numa,
            l3: cores[0].l3,
            slow: cores[0].slow,
            cpus,
            cores: listed,
        })
    };
    let gpu = |index| {
        let gpu = node.gpu(index);
        unplaced(GpuTable {
            vendor: gpu.vendor,
            name: gpu.name.clone(),
            uuid: gpu.uuid.clone(),
            capability: gpu.capability,
            pci: gpu.pci,
            part: gpu.part,
            order: gpu.order,
            integrated: gpu.integrated,
            minor: gpu.minor,
            cpus: gpu.cpu_list().map(unplaced),
            numa: gpu.numa,
            free: gpu.free.map(Size),
            total: gpu.total.map(Size),
            busy: gpu.busy,
            mode: Some(gpu.mode).filter(|mode| *mode != ComputeMode::Shared),
            links: links(Device::Gpu(index)),
            process: gpu.processes.clone(),
            unlisted: gpu.unlisted.map(Size),
            slice: gpu.slice.clone(),
        })
    };
    let nic = |(i, nic): (usize, &Nic)| {
        unplaced(NicTable {
            name: nic.name.clone(),
            port: nic.port,
            down: nic.down.then_some(true),
            denied: nic.denied.then_some(true),
            fabric: nic.fabric,
            subnet: nic.subnet.clone(),
            port_gbps: nic.port_gbps.and_then(NonZeroU32::new),
            pcie_gbps: nic.pcie_gbps.and_then(NonZeroU32::new),
            cpus: nic.cpus.clone(),
            named_after: nic.named_after.clone(),
            links: links(Device::Nic(i)),
        })
    };
    toml::to_string(&NodeFile {
        format: Some(unplaced(FORMAT)),
        name: node.name.clone(),
        warnings: node.warnings.clone(),
        cpu: node
            .cores
            .chunk_by(|a, b| (a.socket, a.numa, a.l3, a.slow) == (b.socket, b.numa, b.l3, b.slow))
            .map(cpu)
            .collect(),
        gpu: node.gpu_indices().map(gpu).collect(),
        nic: node.nics.iter().enumerate().map(nic).collect(),
    })
}
