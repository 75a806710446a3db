//! A plan as an SVG picture: a box for each NUMA node of each socket, holding its cores and the
//! GPUs next to it. A core has the colour of its rank's GPU, so a far rank stands out.

use super::plan::{brief, headline};
use super::{clip, escape};
use crate::leader::Planned;
use crate::node::{Core, CpuSet, GpuIndex, Node};
use crate::sys::IdSet;

const CELL: usize = 38;
const CORES_A_ROW: usize = 16;
const PAD: usize = 12;
const INNER: usize = CELL * CORES_A_ROW;
const CARDS_A_ROW: usize = 3;
const CARD_HEIGHT: usize = 62;
const SOCKETS_A_ROW: usize = 2;
const SOCKET_WIDTH: usize = INNER + 2 * PAD;
const IDLE: &str = "#eceff1";

/// Light enough for black text; neighbours in the list differ in hue and in lightness.
const COLOURS: [&str; 16] = [
    "#7fb8e6", "#f5b45c", "#7fd1ae", "#e79ac4", "#f0e76b", "#b3a0e0", "#f08e78", "#a8dfe8",
    "#b5cf6b", "#d9b99b", "#5fa8a0", "#f7c9d4", "#9aa5d1", "#d4a72c", "#c5e8b7", "#c987a8",
];

/// What is to be drawn.
pub struct Scene<'a> {
    pub headline: String,
    pub node: &'a Node,
    /// Each rank's number, CPUs and GPUs.
    pub ranks: Vec<(usize, &'a CpuSet, &'a [GpuIndex])>,
    /// Why each GPU was chosen or passed over.
    pub reasons: Vec<String>,
}

impl<'a> From<&'a Planned> for Scene<'a> {
    fn from(planned: &'a Planned) -> Scene<'a> {
        let assignments = planned.local_ranks.iter().zip(&planned.plan.assignments);
        Scene {
            headline: headline(planned),
            node: &planned.node,
            ranks: assignments
                .map(|(&rank, assignment)| (rank, &assignment.cpus, &assignment.gpus[..]))
                .collect(),
            reasons: planned.plan.verdicts.iter().map(ToString::to_string).collect(),
        }
    }
}

/// Draws downwards from a corner.
struct Canvas<'a> {
    scene: &'a Scene<'a>,
    /// The assignments on each CPU.
    users: std::collections::HashMap<u32, Vec<usize>>,
    body: String,
}

pub fn svg(scene: &Scene) -> String {
    let node = scene.node;
    let mut canvas = Canvas { scene, users: Default::default(), body: String::new() };
    for (i, (_, cpus, _)) in scene.ranks.iter().enumerate() {
        cpus.iter().for_each(|cpu| canvas.users.entry(cpu).or_default().push(i));
    }
    canvas.text(PAD, 26, 17, &scene.headline);
    canvas.text(PAD, 46, 12, "A square is a core: its rank in large type, its first CPU in small, in the colour of the rank's GPU. Grey is unused.");

    // Without sockets in the file, each NUMA node gets a box of its own.
    let sockets: Vec<&[Core]> = node
        .cores
        .chunk_by(|a, b| a.socket == b.socket && (a.socket.is_some() || a.numa == b.numa))
        .collect();
    let mut homeless: Vec<GpuIndex> = node.gpu_indices().collect();
    let mut top = 58;
    for row in sockets.chunks(SOCKETS_A_ROW) {
        let bottoms = row.iter().enumerate().map(|(i, cores)| {
            canvas.socket(PAD + i * (SOCKET_WIDTH + PAD), top, cores, &mut homeless)
        });
        top = bottoms.max().unwrap_or(top) + PAD;
    }
    if !homeless.is_empty() {
        canvas.text(PAD, top + 12, 13, "Next to no known core");
        top = canvas.cards(PAD, top + 20, &homeless) + PAD;
    }
    let width = (PAD + sockets.len().clamp(1, SOCKETS_A_ROW) * (SOCKET_WIDTH + PAD)).max(760);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{top}\" viewBox=\"0 0 {width} {top}\" font-family=\"sans-serif\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n{}</svg>\n",
        canvas.body
    )
}

impl Canvas<'_> {
    fn text(&mut self, x: usize, y: usize, size: usize, text: &str) {
        self.body +=
            &format!("<text x=\"{x}\" y=\"{y}\" font-size=\"{size}\">{}</text>\n", escape(text));
    }

    fn rectangle(
        &mut self,
        (x, y): (usize, usize),
        (width, height): (usize, usize),
        fill: &str,
        tip: &str,
    ) {
        let place = format!("x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\"");
        self.body += &format!(
            "<rect {place} rx=\"4\" fill=\"{fill}\" stroke=\"#90a4ae\"><title>{}</title></rect>\n",
            escape(tip)
        );
    }

    /// Draws a socket with the GPUs that belong to it, and returns its lower edge.
    fn socket(
        &mut self,
        x: usize,
        top: usize,
        cores: &[Core],
        homeless: &mut Vec<GpuIndex>,
    ) -> usize {
        let node = self.scene.node;
        let mut y = top + 4;
        for cores in cores.chunk_by(|a, b| a.numa == b.numa) {
            let cpus = IdSet::union(cores.iter().map(|core| &core.cpus));
            let names = [
                cores[0].socket.map(|id| format!("Socket {id}")),
                cores[0].numa.map(|id| format!("NUMA node {id}")),
            ];
            let title: Vec<String> =
                names.into_iter().flatten().chain([format!("CPUs {}", brief(&cpus))]).collect();
            self.text(x + PAD, y + 16, 13, &clip(&title.join(", "), 80));
            y += 24;
            for row in cores.chunks(CORES_A_ROW) {
                row.iter().enumerate().for_each(|(i, core)| self.core(x + PAD + i * CELL, y, core));
                y += CELL;
            }
            let is_here = |gpu: &mut GpuIndex| {
                node.gpu(*gpu).cpus.as_ref().is_some_and(|own| own.intersects(&cpus))
            };
            let gpus: Vec<GpuIndex> = homeless.extract_if(.., is_here).collect();
            y = self.cards(x + PAD, y + 4, &gpus);
        }
        self.rectangle((x, top), (SOCKET_WIDTH, y + 6 - top), "none", "");
        y + 6
    }

    fn core(&mut self, x: usize, y: usize, core: &Core) {
        let scene = self.scene;
        let assignments: IdSet =
            core.cpus.iter().filter_map(|cpu| self.users.get(&cpu)).flatten().copied().collect();
        let ranks: IdSet =
            assignments.iter().map(|assignment| scene.ranks[assignment as usize].0).collect();
        let gpu =
            assignments.first().and_then(|assignment| scene.ranks[assignment as usize].2.first());
        let tip = format!(
            "CPUs {}: {}",
            core.cpus,
            if ranks.is_empty() { "unused".into() } else { format!("rank {ranks}") }
        );
        self.rectangle((x, y), (CELL - 3, CELL - 3), gpu.map_or(IDLE, |&gpu| colour(gpu)), &tip);
        self.text(x + 3, y + 10, 8, &core.cpus.first().unwrap_or(0).to_string());
        if let Some(first) = ranks.first() {
            let label = format!("{first}{}", if ranks.len() > 1 { "+" } else { "" });
            self.text(x + 3, y + 28, if label.len() > 3 { 9 } else { 14 }, &label);
        }
    }

    /// Draws GPUs side by side, and returns their lower edge.
    fn cards(&mut self, x: usize, mut y: usize, gpus: &[GpuIndex]) -> usize {
        let scene = self.scene;
        let pitch = INNER / CARDS_A_ROW;
        for row in gpus.chunks(CARDS_A_ROW) {
            for (i, &index) in row.iter().enumerate() {
                let (gpu, left) = (scene.node.gpu(index), x + i * pitch);
                let verdict = scene.reasons[index.0].clone();
                let on_gpu = scene.ranks.iter().filter(|(.., gpus)| gpus.contains(&index));
                let ranks: IdSet = on_gpu.map(|(rank, ..)| *rank).collect();
                let name = gpu.name.clone().unwrap_or_default();
                let fill = if ranks.is_empty() { IDLE } else { colour(index) };
                self.rectangle(
                    (left, y),
                    (pitch - 5, CARD_HEIGHT - 6),
                    fill,
                    &format!("{name} {verdict}"),
                );
                let free = gpu.free.map_or(String::new(), |free| format!(", {free} free"));
                self.text(left + 6, y + 17, 13, &format!("GPU {index}{free}"));
                self.text(left + 6, y + 33, 10, &clip(&name, 31));
                self.text(
                    left + 6,
                    y + 48,
                    10,
                    &clip(
                        &if ranks.is_empty() {
                            verdict
                        } else {
                            format!("ranks {}", brief(&ranks))
                        },
                        33,
                    ),
                );
            }
            y += CARD_HEIGHT;
        }
        y
    }
}

fn colour(gpu: GpuIndex) -> &'static str {
    COLOURS[gpu.0 % COLOURS.len()]
}
