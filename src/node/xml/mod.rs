//! hwloc XML, versions 1 to 3.
//!
//! The file is read here and not by hwloc, which reads only versions up to its own, reports
//! faults without a line, and trusts its input too far to be given a damaged paste.

mod devices;
mod fabric;
mod nics;
mod pci;
mod tree;

use super::checks::{RepeatedCpu, first_repeat};
use super::text::ParseError;
use super::{Core, CpuSet, Node, home_node};
use tree::{Tree, XmlObject};

fn start(text: &str) -> Option<usize> {
    let ends_name = |c: char| c == '>' || c.is_whitespace() || !c.is_ascii();
    let mut tags = text.match_indices("<topology");
    tags.find(|(at, tag)| text[at + tag.len()..].starts_with(ends_name)).map(|(at, _)| at)
}

/// Reads the node in `text`; `None` if there is no `<topology>` in it.
pub(super) fn read(text: &str) -> Result<Option<Node>, ParseError> {
    let Some(start) = start(text) else { return Ok(None) };
    let tree = Tree::parse(text, start)?;
    let no_machine = || {
        ParseError::at(
            text,
            start,
            "this <topology> holds no machine with CPUs; export it with lstopo node.xml",
        )
    };
    let machine = tree.objects.first().ok_or_else(no_machine)?;
    let present = machine.bitmap("cpuset")?.ok_or_else(no_machine)?;
    let allowed = machine
        .bitmap("allowed_cpuset")?
        .map_or(present.clone(), |cpus| cpus.intersection(&present));

    let mut node = Node { name: machine.get("HostName").map(str::to_owned), ..Node::default() };
    node.cores = cores(&tree, &allowed, &mut node.warnings)?;
    if let Some(all) = machine.bitmap("complete_cpuset")?.filter(|all| !all.is_subset(&allowed)) {
        node.warnings.push(format!(
            "the file holds {} of the machine's {} CPUs; lstopo --disallowed exports all that are online",
            allowed.len(),
            all.len()
        ));
    }
    devices::read(&tree, &mut node)?;
    if tree.of_kind("PCIDev").next().is_none() {
        node.warnings.push("the file lists no PCI devices; export it again without --no-io".into());
    }
    Ok(Some(node))
}

/// The objects that `wanted` picks, each with its CPUs and a number: the kernel's for a NUMA node,
/// and otherwise its place in the file.
fn parts(
    tree: &Tree,
    wanted: impl Fn(&XmlObject) -> bool,
) -> Result<Vec<(u32, CpuSet)>, ParseError> {
    let mut parts = Vec::new();
    for (count, object) in (0..).zip(tree.objects.iter().filter(|object| wanted(object))) {
        if count >= crate::sys::MAX_CPUS {
            return Err(ParseError::new(
                object.line,
                format!("more {} objects than the limit of {count} CPUs", object.kind()),
            ));
        }
        let is_numa = object.kind() == "NUMANode";
        let id = if is_numa { object.number("os_index").unwrap_or(count) } else { count };
        parts.push((id, object.bitmap("cpuset")?.unwrap_or_default()));
    }
    Ok(parts)
}

fn cores(
    tree: &Tree,
    allowed: &CpuSet,
    warnings: &mut Vec<String>,
) -> Result<Vec<Core>, ParseError> {
    let sockets = parts(tree, |o| matches!(o.kind(), "Package" | "Socket"))?;
    let nodes = parts(tree, |o| o.kind() == "NUMANode" && o.get("subtype") != Some("GPUMemory"))?;
    let caches = parts(tree, |o| {
        o.kind() == "L3Cache" || (o.kind() == "Cache" && o.number("depth") == Some(3))
    })?;
    let mut threads: Vec<CpuSet> =
        parts(tree, |o| o.kind() == "Core")?.into_iter().map(|(_, cpus)| cpus).collect();
    if let Some(RepeatedCpu { cpu, core }) = first_repeat(&threads) {
        let line = tree.of_kind("Core").nth(core).map_or(1, |(_, object)| object.line);
        return Err(ParseError::new(
            line,
            format!("CPU {cpu} is in two cores; export the file again"),
        ));
    }
    if threads.is_empty() {
        warnings.push("the file lists no cores, so each CPU counts as one core".into());
        threads = allowed.iter().map(|cpu| CpuSet::from_iter([cpu])).collect();
    }
    let holder = |parts: &[(u32, CpuSet)], core: &CpuSet| {
        parts.iter().find(|(_, cpus)| core.intersects(cpus)).map(|(id, _)| *id)
    };
    let usable =
        threads.iter().map(|cpus| cpus.intersection(allowed)).filter(|cpus| !cpus.is_empty());
    let core = |cpus| Core {
        socket: holder(&sockets, &cpus),
        numa: home_node(&nodes, &cpus),
        l3: holder(&caches, &cpus),
        cpus,
    };
    Ok(usable.map(core).collect())
}
