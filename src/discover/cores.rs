//! This machine's cores.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::parent_id;
use std::sync::OnceLock;

use super::hwloc::{self, HwlocError, Object, Topology};
use crate::node::{Core, CpuSet, home_node};
use crate::sys::command::{Variable, memory_file_with};
use crate::sys::{Env, read_value};

/// hwloc could not read the machine.
#[derive(Debug, thiserror::Error)]
#[error("hwloc cannot read this machine's CPUs: {0}")]
pub struct CoresError(HwlocError);

/// All online cores, also those outside our cpuset: other ranks may have other cpusets. They
/// are read once in a process.
pub fn read(env: &Env) -> Result<Vec<Core>, CoresError> {
    static CORES: OnceLock<Result<Vec<Core>, HwlocError>> = OnceLock::new();
    // Not read inside `get_or_init`, whose lock a fork in another thread would inherit.
    let cores = CORES.get().cloned().unwrap_or_else(|| match SharedCores::of_parent(env) {
        Some(cores) => Ok(cores),
        None => Ok(cores_of(&Topology::load(env)?)),
    });
    CORES.get_or_init(|| cores).clone().map_err(CoresError)
}

/// The cores in a file in memory, for a process that starts gpurun many times. hwloc would take
/// longer each time than all the rest of a start.
pub struct SharedCores(File);

impl SharedCores {
    const VARIABLE: &str = "GPURUN_CORES";

    /// `None` if they cannot be read, which each child will then report.
    pub fn new(env: &Env) -> Option<SharedCores> {
        let json = serde_json::to_vec(&read(env).ok()?).ok()?;
        memory_file_with(&json).ok().map(SharedCores)
    }

    /// The variable that tells a child of them.
    pub fn variable(&self) -> Variable {
        let path = format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd());
        (SharedCores::VARIABLE.into(), Some(path.into()))
    }

    /// The variable also reaches other descendants, which may be on other machines.
    fn of_parent(env: &Env) -> Option<Vec<Core>> {
        let path = env.path(SharedCores::VARIABLE)?;
        if !path.starts_with(format!("/proc/{}", parent_id())) {
            return None;
        }
        serde_json::from_str(&read_value(path)?).ok()
    }
}

fn cores_of(topology: &Topology) -> Vec<Core> {
    let cpu_nodes =
        topology.objects(hwloc::NUMA_NODE).filter(|node| !node.has_subtype(c"GPUMemory"));
    let nodes: Vec<(u32, CpuSet)> =
        cpu_nodes.filter_map(|node| Some((node.os_index()?, node.cpus()))).collect();
    // Linux has this folder only where Intel's efficiency cores stand beside faster ones.
    let slow: CpuSet = read_value("/sys/devices/cpu_atom/cpus")
        .and_then(|list| list.parse().ok())
        .unwrap_or_default();
    let core = |object: Object| {
        let cpus = object.cpus();
        Core {
            socket: object.within(hwloc::SOCKET),
            numa: home_node(&nodes, &cpus),
            l3: object.within(hwloc::L3),
            slow: cpus.intersects(&slow),
            cpus,
        }
    };
    let has_cores = topology.objects(hwloc::CORE).next().is_some();
    let cores = topology.objects(if has_cores { hwloc::CORE } else { hwloc::THREAD });
    cores.map(core).filter(|core| !core.cpus.is_empty()).collect()
}
