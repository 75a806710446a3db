//! A node's cores and GPUs, sorted into the rows of the picture.

use super::scene::briefly_listed;
use crate::cli::show::text::clip;
use crate::node::{Core, GpuIndex, Node};
use crate::sys::IdSet;

/// The cores of one NUMA node of one socket, and the GPUs next to them.
pub struct NumaRow<'a> {
    pub cores: &'a [Core],
    pub gpus: Vec<GpuIndex>,
}

/// GPUs that are next to no known core get a last row without cores.
pub fn rows(node: &Node) -> Vec<NumaRow<'_>> {
    let mut left: Vec<GpuIndex> = node.gpu_indices().collect();
    let mut rows = Vec::new();
    for cores in node.cores.chunk_by(|a, b| (a.socket, a.numa) == (b.socket, b.numa)) {
        let cpus = IdSet::union(cores.iter().map(|core| &core.cpus));
        let is_here = |gpu: &mut GpuIndex| {
            node.gpu(*gpu).cpus.as_ref().is_some_and(|own| own.intersects(&cpus))
        };
        rows.push(NumaRow { cores, gpus: left.extract_if(.., is_here).collect() });
    }
    if !left.is_empty() {
        rows.push(NumaRow { cores: &[], gpus: left });
    }
    rows
}

impl NumaRow<'_> {
    /// Its socket, NUMA node and CPUs, as far as they fit in `room` characters.
    pub fn title(&self, room: usize) -> String {
        let Some(first) = self.cores.first() else { return clip("Next to no known core", room) };
        let cpus = IdSet::union(self.cores.iter().map(|core| &core.cpus));
        let names = [
            first.socket.map(|id| format!("Socket {id}")),
            first.numa.map(|id| format!("NUMA node {id}")),
            Some(briefly_listed("CPU", &cpus)),
        ];
        let mut names: Vec<String> = names.into_iter().flatten().collect();
        if names.len() > 1 && names.join(", ").len() > room {
            names.pop();
        }
        clip(&names.join(", "), room)
    }
}
