//! KFD, the part of the amdgpu driver that programs compute through. Its nodes are the CPUs and the
//! GPUs, with one node for each partition.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use crate::node::{DeviceMinor, GpuProcess, PciAddress, Uuid};
use crate::sys::{list_dir, list_numbers, read_number, read_value};
use crate::units::Mib;

/// The file through which every program reaches the driver.
pub const DEVICE_FILE: &str = "/dev/kfd";
const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const PROCESSES: &str = "/sys/class/kfd/kfd/proc";

/// The `type` of an Infinity Fabric link.
const XGMI: u64 = 11;

/// A file of `name number` lines.
#[derive(Clone)]
struct Properties(HashMap<String, u64>);

impl Properties {
    fn read(folder: &Path) -> Option<Properties> {
        let entry = |line: &str| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.trim().parse().ok()?))
        };
        let text = read_value(folder.join("properties"))?;
        Some(Properties(text.lines().filter_map(entry).collect()))
    }

    /// 0 for one that this kernel does not have.
    fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }
}

/// A node that is a GPU.
#[derive(Clone)]
pub struct KfdGpu {
    /// The node's number. The runtime counts GPUs in this order.
    pub node: u32,
    /// The number by which the driver's other files and calls name it.
    id: Option<u32>,
    properties: Properties,
}

/// The GPUs that KFD has.
pub struct KfdNodes {
    /// Those that this process may look at, in the runtime's order.
    pub gpus: Vec<KfdGpu>,
    /// How many more a device cgroup hides.
    pub hidden: usize,
}

impl KfdNodes {
    pub fn read() -> KfdNodes {
        let mut numbers = list_numbers(NODES);
        numbers.sort_unstable();
        let mut nodes = KfdNodes { gpus: Vec::new(), hidden: 0 };
        for node in numbers {
            let folder = node_folder(node);
            match Properties::read(&folder) {
                Some(properties) if properties.get("simd_count") > 0 => {
                    nodes.gpus.push(KfdGpu {
                        node,
                        id: read_number(folder.join("gpu_id")),
                        properties,
                    });
                }
                Some(_) => {}
                None => nodes.hidden += 1,
            }
        }
        nodes
    }

    pub fn is_empty(&self) -> bool {
        self.gpus.is_empty() && self.hidden == 0
    }
}

fn node_folder(node: u32) -> PathBuf {
    Path::new(NODES).join(node.to_string())
}

impl KfdGpu {
    /// Its PCI address, with the number of a partition in place of the function.
    pub fn location(&self) -> PciAddress {
        let [_, _, bus, rest] = (self.properties.get("location_id") as u32).to_be_bytes();
        PciAddress::new(self.properties.get("domain") as u32, bus, rest >> 3, rest & 7)
    }

    pub fn minor(&self) -> DeviceMinor {
        DeviceMinor(self.properties.get("drm_render_minor") as u32)
    }

    pub fn uuid(&self) -> Option<Uuid> {
        Uuid::of_amd(self.properties.get("unique_id"))
    }

    /// Its instruction set, such as `gfx90a`.
    pub fn architecture(&self) -> Option<String> {
        let version = self.properties.get("gfx_target_version");
        let (major, minor, step) = (version / 10_000, version / 100 % 100, version % 100);
        (version > 0).then(|| format!("gfx{major}{minor:x}{step:x}"))
    }

    pub fn top_clock_mhz(&self) -> Option<f64> {
        Some(self.properties.get("max_engine_clk_fcompute") as f64).filter(|&mhz| mhz > 0.0)
    }

    /// The bytes that programs can allocate on it.
    pub fn memory(&self) -> Option<u64> {
        let bank = Properties::read(&node_folder(self.node).join("mem_banks/0"))?;
        Some(bank.get("size_in_bytes")).filter(|&bytes| bytes > 0)
    }

    /// The nodes that it reaches through Infinity Fabric.
    pub fn xgmi_peers(&self) -> Vec<u32> {
        let folder = node_folder(self.node);
        let links = ["io_links", "p2p_links"].iter().flat_map(|kind| list_dir(folder.join(kind)));
        let links = links.filter_map(|link| Properties::read(&link));
        links
            .filter(|link| link.get("type") == XGMI)
            .map(|link| link.get("node_to") as u32)
            .collect()
    }

    /// The processes that hold memory on it, by the host's pids. Any process that has opened the
    /// driver is listed for every GPU, so one without memory does not count.
    pub fn processes(&self) -> Option<Vec<GpuProcess>> {
        let (file, folder) = (format!("vram_{}", self.id?), Path::new(PROCESSES));
        let process = |pid: u32| {
            let bytes: u64 = read_number(folder.join(pid.to_string()).join(&file))?;
            (bytes > 0).then(|| GpuProcess { pid, used: Some(Mib::from_bytes(bytes)) })
        };
        let mut pids = list_numbers(folder);
        pids.sort_unstable();
        folder.is_dir().then(|| pids.into_iter().filter_map(process).collect())
    }

    /// The bytes that can still be allocated on it. Linux 6.0 and later tell that.
    pub fn available_memory(&self) -> Option<u64> {
        /// `struct kfd_ioctl_get_available_memory_args`.
        #[repr(C)]
        struct AvailableMemory {
            bytes: u64,
            gpu_id: u32,
            padding: u32,
        }
        const REQUEST: libc::Ioctl = libc::_IOWR::<AvailableMemory>(b'K' as u32, 0x23);

        let driver = File::options().read(true).write(true).open(DEVICE_FILE).ok()?;
        let mut answer = AvailableMemory { bytes: u64::MAX, gpu_id: self.id?, padding: 0 };
        // SAFETY: the request reads and writes just that structure.
        let status = unsafe { libc::ioctl(driver.as_raw_fd(), REQUEST, &raw mut answer) };
        (status == 0).then_some(answer.bytes)
    }
}
