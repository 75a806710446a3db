//! The GPUs as NVML describes them. A query that fails leaves one value unknown.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{ComputeMode as NvmlMode, TopologyLevel};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::PciInfo;

use crate::gpu::Inventory;
use crate::gpu::nvidia::driver::{DriverError, devices};
use crate::gpu::nvidia::nvml::{self, Nvml};
use crate::node::{ComputeMode, DeviceMinor, Gpu, Link, MAX_GPUS, PciAddress, Slice, Uuid};
use crate::sys::{IdSet, MAX_CPUS};

const MASK_WORDS: usize = (MAX_CPUS / libc::c_ulong::BITS) as usize;
const MAX_NVLINKS: u32 = 36;
const SCOPE_NUMA_NODE: u32 = 0;

/// One physical GPU.
struct Board<'a> {
    device: Device<'a>,
    pci: Option<PciAddress>,
    /// The far end of each NVLink that does not go to a switch.
    peers: Vec<PciAddress>,
    switch_links: usize,
}

/// What to read besides the GPUs and their load.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub health: bool,
    pub links: bool,
}

pub fn read(nvml: &Nvml, extras: Extras) -> Result<Inventory, DriverError> {
    let count = nvml
        .device_count()
        .map_err(|error| DriverError::Other(format!("NVML cannot count the GPUs: {error}")))?;
    let mut inventory =
        Inventory { driver: nvml.sys_driver_version().ok(), ..Inventory::default() };
    let mut opened = Vec::new();
    for index in 0..count.min(MAX_GPUS as u32) {
        match nvml.device_by_index(index).and_then(|device| Ok((device.uuid()?, device))) {
            Ok((uuid, device)) => opened.push((index, describe(&device, Uuid(uuid)), device)),
            // The count may include GPUs that a cgroup hides. CUDA does not number those either.
            Err(NvmlError::NoPermission | NvmlError::OperatingSystem) => {}
            Err(NvmlError::GpuLost) => inventory.lose(format!(
                "the GPU that nvidia-smi numbers {index} is left out: it has fallen off the bus"
            )),
            Err(error) => inventory
                .lose(format!("the GPU that nvidia-smi numbers {index} is left out: {error}")),
        }
    }
    // CUDA numbers GPUs in PCI order, and NVML need not.
    opened.sort_by_key(|(_, gpu, _)| gpu.pci);
    inventory.incomplete |= count > 1 && opened.iter().any(|(_, gpu, _)| gpu.pci.is_none());

    let (mut boards, mut board_of) = (Vec::new(), Vec::new());
    for (index, whole, device) in opened {
        if extras.health {
            inventory.health.extend(whole.key().map(|key| (key, nvml::health(&device))));
        }
        let pci = whole.pci;
        let gpus = slices(&device, &whole).unwrap_or_else(|| vec![whole]);
        if gpus.is_empty() {
            inventory.lose(format!(
                "the GPU that nvidia-smi numbers {index} is in MIG mode and has no slice that this process may use"
            ));
        }
        board_of.extend(gpus.iter().map(|_| boards.len()));
        inventory.gpus.extend(gpus);
        boards.push(Board { device, pci, peers: Vec::new(), switch_links: 0 });
    }
    if !extras.links {
        return Ok(inventory);
    }
    if boards.len() > 1 {
        boards.iter_mut().for_each(Board::read_nvlinks);
    }
    for a in 0..boards.len() {
        for b in 0..=a {
            let link = if a == b { Some(Link::Same) } else { boards[a].link_to(&boards[b]) };
            let Some(link) = link else { continue };
            let on = |board| {
                board_of.iter().enumerate().filter(move |(_, of)| **of == board).map(|(gpu, _)| gpu)
            };
            inventory.links.extend(on(a).flat_map(|x| on(b).map(move |y| (x, y, link))));
        }
    }
    Ok(inventory)
}

fn address(info: Result<PciInfo, NvmlError>) -> Option<PciAddress> {
    info.ok()?.bus_id.parse().ok()
}

fn describe(device: &Device, uuid: Uuid) -> Gpu {
    let set = |words: Result<Vec<_>, _>| {
        words.ok().map(|words| IdSet::from_words(&words)).filter(|set| !set.is_empty())
    };
    let nodes = set(device.memory_affinity(16, SCOPE_NUMA_NODE)).filter(|nodes| nodes.len() == 1);
    let gpu = Gpu {
        uuid: Some(uuid),
        pci: address(device.pci_info()),
        capability: device.cuda_compute_capability().ok().map(|c| (c.major as u32, c.minor as u32)),
        minor: device.minor_number().ok().map(DeviceMinor),
        cpus: set(device.cpu_affinity(MASK_WORDS)),
        numa: nodes.and_then(|nodes| nodes.first()),
        mode: match device.compute_mode() {
            Ok(NvmlMode::Prohibited) => ComputeMode::Prohibited,
            Ok(NvmlMode::ExclusiveProcess | NvmlMode::ExclusiveThread) => ComputeMode::Exclusive,
            _ => ComputeMode::Shared,
        },
        ..Gpu::default()
    };
    with_load(device, gpu)
}

/// Adds the values that change, which are also those that a MIG slice has for itself.
pub fn with_load(device: &Device, gpu: Gpu) -> Gpu {
    // In this order, memory that a neighbour takes in between counts twice and is not missed:
    // as no longer free, and as still to be taken from its claim.
    let holders = nvml::compute_processes(device);
    let memory = nvml::memory(device);
    let used = memory.map(|memory| memory.used).unwrap_or_default();
    Gpu {
        name: device.name().ok(),
        free: memory.map(|memory| memory.free),
        total: memory.map(|memory| memory.total),
        reserved: memory.map(|memory| memory.reserved()),
        busy: device.utilization_rates().ok().map(|rates| rates.gpu),
        unlisted: holders.is_none().then_some(used),
        processes: holders.unwrap_or_default(),
        ..gpu
    }
}

/// `None` unless the GPU is in MIG mode.
fn slices(device: &Device, whole: &Gpu) -> Option<Vec<Gpu>> {
    device.mig_mode().ok().filter(|mode| mode.current == 1)?;
    let slice = |index| {
        let handle = device.mig_device_by_index(index).ok()?;
        let slice = Slice { parent: whole.uuid.clone()?, instances: nvml::mig_instances(&handle) };
        Some(with_load(
            &handle,
            Gpu { uuid: Some(Uuid(handle.uuid().ok()?)), slice: Some(slice), ..whole.clone() },
        ))
    };
    // The count is the most that there could be, and the indices in use have gaps.
    Some((0..device.mig_device_count().unwrap_or(0).min(64)).filter_map(slice).collect())
}

impl Board<'_> {
    fn read_nvlinks(&mut self) {
        // No machine has both a switch and direct links, so one call then does for all of them.
        if let Some(count @ 1..) = nvml::switch_links(&self.device) {
            self.switch_links = count;
            return;
        }
        for number in 0..MAX_NVLINKS {
            let link = self.device.link_wrapper_for(number);
            match link.is_active() {
                Ok(true) => {}
                Ok(false) | Err(NvmlError::NotSupported) => continue,
                Err(_) => break,
            }
            let remote = address(link.remote_pci_info());
            if nvml::ends_at_switch(&self.device, number)
                .unwrap_or_else(|| remote.is_some_and(devices::is_nvswitch))
            {
                self.switch_links += 1;
            } else {
                self.peers.extend(remote);
            }
        }
    }

    fn link_to(&self, other: &Board) -> Option<Link> {
        let direct = self.peers.iter().filter(|&&peer| Some(peer) == other.pci).count();
        let nvlinks = direct + self.switch_links.min(other.switch_links);
        if nvlinks > 0 {
            return Some(Link::NvLink(nvlinks as u8));
        }
        let level = self.device.nvml().topology_common_ancestor(&self.device, &other.device);
        Some(match level.ok()? {
            TopologyLevel::Internal | TopologyLevel::Single => Link::Pix,
            TopologyLevel::Multiple => Link::Pxb,
            TopologyLevel::HostBridge => Link::Phb,
            TopologyLevel::Node => Link::Node,
            TopologyLevel::System => Link::Sys,
        })
    }
}
