//! This machine's cores, from hwloc.

use hwlocality::Topology;
use hwlocality::object::TopologyObject;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::BuildFlags;

use super::CoresError;
use crate::node::{Core, CpuSet, home_node};
use crate::sys::MAX_CPUS;
use crate::sys::process::Process;

/// Runs `load` with hwloc's plugins hidden, if the environment can be changed safely. They discover
/// only I/O devices, and loading them costs more than everything else that hwloc does here.
fn without_plugins<T>(load: impl FnOnce() -> T) -> T {
    const NAME: &str = "HWLOC_PLUGINS_PATH";
    if std::env::var_os(NAME).is_some() || Process::current().is_none_or(|me| me.threads > 1) {
        return load();
    }
    // SAFETY: this is the process's only thread.
    unsafe { std::env::set_var(NAME, "/nonexistent") };
    let result = load();
    // SAFETY: hwloc starts no thread.
    unsafe { std::env::remove_var(NAME) };
    result
}

/// All online cores, also those outside our cpuset: other ranks may have other cpusets.
pub fn read() -> Result<Vec<Core>, CoresError> {
    let fault = |error: &dyn std::error::Error| CoresError(error.to_string());
    let builder = without_plugins(Topology::builder)
        .with_flags(BuildFlags::INCLUDE_DISALLOWED)
        .map_err(|e| fault(&e))?;
    let topology = builder.build().map_err(|e| fault(&e))?;

    let cpus = |object: &TopologyObject| -> CpuSet {
        let set = object.cpuset();
        set.iter()
            .flat_map(|set| set.iter_set())
            .map(usize::from)
            .take_while(|&cpu| cpu < MAX_CPUS as usize)
            .collect()
    };
    let host_nodes = topology
        .objects_with_type(ObjectType::NUMANode)
        .filter(|node| node.subtype() != Some(c"GPUMemory"));
    let nodes: Vec<(u32, CpuSet)> =
        host_nodes.filter_map(|node| Some((node.os_index()? as u32, cpus(node)))).collect();
    let has_cores = topology.objects_with_type(ObjectType::Core).next().is_some();
    let core = |object: &TopologyObject| {
        let above = |kind| {
            object.first_ancestor_with_type(kind).map(|ancestor| ancestor.logical_index() as u32)
        };
        let cpus = cpus(object);
        Core {
            socket: above(ObjectType::Package),
            numa: home_node(&nodes, &cpus),
            l3: above(ObjectType::L3Cache),
            cpus,
        }
    };
    let cores =
        topology.objects_with_type(if has_cores { ObjectType::Core } else { ObjectType::PU });
    Ok(cores.map(core).filter(|core| !core.cpus.is_empty()).collect())
}
