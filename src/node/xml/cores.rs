//! The cores in an hwloc file, each with its socket, NUMA node and L3 cache.

use super::tree::{CPU_KIND, Tree, XmlObject};
use crate::node::text::ParseError;
use crate::node::{Core, CpuSet};
use crate::sys::MAX_CPUS;

/// A socket, NUMA node or cache. Of two that claim a CPU, the lesser holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    /// For a NUMA node, its number of CPUs; see [`crate::node::home_node`].
    width: usize,
    /// The kernel's number for a NUMA node, and otherwise its place in the file.
    id: u32,
}

/// The holder of each CPU. Thousands of objects may claim the same CPUs, so no set is kept.
struct Holders(Vec<Option<Holder>>);

impl Holders {
    fn read(tree: &Tree, wanted: impl Fn(&XmlObject) -> bool) -> Result<Holders, ParseError> {
        let mut holders: Vec<Option<Holder>> = vec![None; MAX_CPUS as usize];
        for (count, object) in (0..).zip(tree.objects.iter().filter(|object| wanted(object))) {
            check_count(count, object)?;
            let cpus = object.bits("cpuset")?.unwrap_or_default();
            let holder = match object.kind() {
                "NUMANode" => {
                    Holder { width: cpus.len(), id: object.number("os_index").unwrap_or(count) }
                }
                _ => Holder { width: 0, id: count },
            };
            for cpu in cpus {
                if holders[cpu].is_none_or(|known| holder < known) {
                    holders[cpu] = Some(holder);
                }
            }
        }
        Ok(Holders(holders))
    }

    fn of(&self, core: &CpuSet) -> Option<u32> {
        core.iter().filter_map(|cpu| self.0[cpu as usize]).min().map(|holder| holder.id)
    }
}

/// Refuses an object that has `count` of its kind before it.
fn check_count(count: u32, object: &XmlObject) -> Result<(), ParseError> {
    if count >= MAX_CPUS {
        let cause = format!("more {} objects than the limit of {MAX_CPUS} CPUs", object.kind());
        return Err(ParseError::new(object.line, cause));
    }
    Ok(())
}

/// The hardware threads of each core.
fn threads(tree: &Tree) -> Result<Vec<CpuSet>, ParseError> {
    let (mut cores, mut is_taken) = (Vec::new(), vec![false; MAX_CPUS as usize]);
    for (count, (_, object)) in (0..).zip(tree.of_kind("Core")) {
        check_count(count, object)?;
        let cpus = object.bits("cpuset")?.unwrap_or_default();
        if let Some(cpu) = cpus.iter().find(|&&cpu| std::mem::replace(&mut is_taken[cpu], true)) {
            let cause = format!("CPU {cpu} is in two cores; export the file again");
            return Err(ParseError::new(object.line, cause));
        }
        cores.push(CpuSet::from_iter(cpus));
    }
    Ok(cores)
}

pub fn read(
    tree: &Tree,
    allowed: &CpuSet,
    warnings: &mut Vec<String>,
) -> Result<Vec<Core>, ParseError> {
    let sockets = Holders::read(tree, |o| matches!(o.kind(), "Package" | "Socket"))?;
    let nodes =
        Holders::read(tree, |o| o.kind() == "NUMANode" && o.get("subtype") != Some("GPUMemory"))?;
    let caches = Holders::read(tree, |o| {
        o.kind() == "L3Cache" || (o.kind() == "Cache" && o.number("depth") == Some(3))
    })?;
    let slow_kinds =
        Holders::read(tree, |o| o.kind() == CPU_KIND && o.get("CoreType") == Some("IntelAtom"))?;
    let mut threads = threads(tree)?;
    if threads.is_empty() {
        warnings.push("the file lists no cores, so each CPU counts as one core".into());
        threads = allowed.iter().map(|cpu| CpuSet::from_iter([cpu])).collect();
    }
    let usable =
        threads.iter().map(|cpus| cpus.intersection(allowed)).filter(|cpus| !cpus.is_empty());
    let core = |cpus| Core {
        socket: sockets.of(&cpus),
        numa: nodes.of(&cpus),
        l3: caches.of(&cpus),
        slow: slow_kinds.of(&cpus).is_some(),
        cpus,
    };
    Ok(usable.map(core).collect())
}
