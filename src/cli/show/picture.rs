//! A plan as an SVG picture: a box for each NUMA node of each socket, holding its cores and the
//! GPUs next to it. A core has the colour of its rank's GPU, so a far rank stands out.

use std::collections::HashMap;

use maud::{Markup, html};

use super::plan::headline;
use super::text::{brief, clip};
use crate::leader::Planned;
use crate::node::{Core, CpuSet, GpuIndex, Node};
use crate::sys::IdSet;
use crate::units::listed;

const CELL: usize = 38;
const CORES_PER_ROW: usize = 16;
const PAD: usize = 12;
const INNER: usize = CELL * CORES_PER_ROW;
const CARDS_PER_ROW: usize = 3;
const CARD_WIDTH: usize = INNER / CARDS_PER_ROW;
const CARD_HEIGHT: usize = 62;
const SOCKETS_PER_ROW: usize = 2;
const SOCKET_WIDTH: usize = INNER + 2 * PAD;
/// Wide enough for the legend.
const MIN_WIDTH: usize = 760;
const IDLE: &str = "#eceff1";
/// The core of a rank that has no GPU.
const NO_GPU: &str = "#f3e9c6";

const LEGEND: &str = "A square is a core, with its rank (large) and first CPU (small), \
    in the colour of the rank's GPU. Grey is unused.";

/// Light enough for black text; neighbours in the list differ in hue and in lightness.
const COLOURS: [&str; 16] = [
    "#7fb8e6", "#f5b45c", "#7fd1ae", "#e79ac4", "#f0e76b", "#b3a0e0", "#f08e78", "#a8dfe8",
    "#b5cf6b", "#d9b99b", "#5fa8a0", "#f7c9d4", "#9aa5d1", "#d4a72c", "#c5e8b7", "#c987a8",
];

/// What is to be drawn.
pub struct Scene<'a> {
    pub headline: String,
    pub node: &'a Node,
    pub ranks: Vec<DrawnRank<'a>>,
    /// Why each GPU was chosen or passed over.
    pub reasons: Vec<String>,
}

/// Where one rank runs.
pub struct DrawnRank<'a> {
    pub number: usize,
    pub cpus: &'a CpuSet,
    pub gpus: &'a [GpuIndex],
}

impl<'a> From<&'a Planned> for Scene<'a> {
    fn from(planned: &'a Planned) -> Scene<'a> {
        let assignments = planned.local_ranks.iter().zip(&planned.plan.assignments);
        let ranks = assignments.map(|(&number, assignment)| DrawnRank {
            number,
            cpus: &assignment.cpus,
            gpus: &assignment.gpus,
        });
        Scene {
            headline: headline(planned),
            node: &planned.node,
            ranks: ranks.collect(),
            reasons: planned.plan.verdicts.iter().map(ToString::to_string).collect(),
        }
    }
}

/// The picture as a file of its own.
pub fn svg(scene: &Scene) -> String {
    draw(scene).into_string() + "\n"
}

/// The picture as an element. Every element in it is closed, so that it is XML as well as HTML.
pub fn draw(scene: &Scene) -> Markup {
    let node = scene.node;
    let mut canvas = Canvas::new(scene);
    canvas.text(PAD, 26, 17, &scene.headline);
    canvas.text(PAD, 46, 12, LEGEND);

    // Without sockets in the file, each NUMA node gets a box of its own.
    let share_a_box =
        |a: &Core, b: &Core| a.socket == b.socket && (a.socket.is_some() || a.numa == b.numa);
    let sockets: Vec<&[Core]> = node.cores.chunk_by(share_a_box).collect();
    let mut height = 58;
    for row in sockets.chunks(SOCKETS_PER_ROW) {
        let top = height;
        for (i, cores) in row.iter().enumerate() {
            let bottom = canvas.socket(PAD + i * (SOCKET_WIDTH + PAD), top, cores);
            height = height.max(bottom + PAD);
        }
    }
    let elsewhere = std::mem::take(&mut canvas.gpus_left);
    if !elsewhere.is_empty() {
        canvas.text(PAD, height + 12, 13, "Next to no known core");
        height = canvas.cards(PAD, height + 20, &elsewhere) + PAD;
    }
    let columns = sockets.len().clamp(1, SOCKETS_PER_ROW);
    let width = (PAD + columns * (SOCKET_WIDTH + PAD)).max(MIN_WIDTH);
    html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height)
            viewBox={ "0 0 " (width) " " (height) } font-family="sans-serif" {
            "\n" rect width="100%" height="100%" fill="white" {} "\n"
            @for element in &canvas.elements { (element) "\n" }
        }
    }
}

/// Draws downwards from a corner.
struct Canvas<'a> {
    scene: &'a Scene<'a>,
    /// The ranks on each CPU, by their places in the scene.
    ranks_on: HashMap<u32, Vec<usize>>,
    /// The GPUs that are still to be drawn.
    gpus_left: Vec<GpuIndex>,
    elements: Vec<Markup>,
}

struct Rectangle {
    x: usize,
    y: usize,
    width: usize,
    height: usize,
}

impl<'a> Canvas<'a> {
    fn new(scene: &'a Scene) -> Canvas<'a> {
        let mut ranks_on: HashMap<u32, Vec<usize>> = HashMap::new();
        for (place, rank) in scene.ranks.iter().enumerate() {
            rank.cpus.iter().for_each(|cpu| ranks_on.entry(cpu).or_default().push(place));
        }
        let gpus_left = scene.node.gpu_indices().collect();
        Canvas { scene, ranks_on, gpus_left, elements: Vec::new() }
    }

    fn text(&mut self, x: usize, y: usize, size: usize, text: &str) {
        self.elements.push(html! { text x=(x) y=(y) font-size=(size) { (text) } });
    }

    fn rectangle(&mut self, Rectangle { x, y, width, height }: Rectangle, fill: &str, tip: &str) {
        self.elements.push(html! {
            rect x=(x) y=(y) width=(width) height=(height) rx="4" fill=(fill) stroke="#90a4ae" {
                title { (tip) }
            }
        });
    }

    /// Draws a socket with the GPUs that belong to it, and returns its lower edge.
    fn socket(&mut self, x: usize, top: usize, cores: &[Core]) -> usize {
        let mut y = top + 4;
        for cores in cores.chunk_by(|a, b| a.numa == b.numa) {
            y = self.numa_node(x + PAD, y, cores);
        }
        let bottom = y + 6;
        let outline = Rectangle { x, y: top, width: SOCKET_WIDTH, height: bottom - top };
        self.rectangle(outline, "none", "");
        bottom
    }

    /// Draws the cores of a NUMA node and the GPUs next to them, and returns their lower edge.
    fn numa_node(&mut self, x: usize, top: usize, cores: &[Core]) -> usize {
        let node = self.scene.node;
        let cpus = IdSet::union(cores.iter().map(|core| &core.cpus));
        let names = [
            cores[0].socket.map(|id| format!("Socket {id}")),
            cores[0].numa.map(|id| format!("NUMA node {id}")),
            Some(briefly_listed("CPU", &cpus)),
        ];
        let title = names.into_iter().flatten().collect::<Vec<_>>().join(", ");
        self.text(x, top + 16, 13, &clip(&title, 80));
        let mut y = top + 24;
        for row in cores.chunks(CORES_PER_ROW) {
            row.iter().enumerate().for_each(|(i, core)| self.core(x + i * CELL, y, core));
            y += CELL;
        }
        let is_here = |gpu: &mut GpuIndex| {
            node.gpu(*gpu).cpus.as_ref().is_some_and(|own| own.intersects(&cpus))
        };
        let gpus: Vec<GpuIndex> = self.gpus_left.extract_if(.., is_here).collect();
        self.cards(x, y + 4, &gpus)
    }

    fn core(&mut self, x: usize, y: usize, core: &Core) {
        let all = &self.scene.ranks;
        let places: IdSet =
            core.cpus.iter().filter_map(|cpu| self.ranks_on.get(&cpu)).flatten().copied().collect();
        let ranks: IdSet = places.iter().map(|place| all[place as usize].number).collect();
        let gpu = places.first().and_then(|place| all[place as usize].gpus.first());
        let without_gpu = if ranks.is_empty() { IDLE } else { NO_GPU };
        let users = if ranks.is_empty() { "unused".into() } else { listed("rank", &ranks) };
        self.rectangle(
            Rectangle { x, y, width: CELL - 3, height: CELL - 3 },
            gpu.map_or(without_gpu, |&gpu| colour(gpu)),
            &format!("{}: {users}", listed("CPU", &core.cpus)),
        );
        self.text(x + 3, y + 10, 8, &core.cpus.first().unwrap_or(0).to_string());
        if let Some(first) = ranks.first() {
            let label = format!("{first}{}", if ranks.len() > 1 { "+" } else { "" });
            self.text(x + 3, y + 28, if label.len() > 3 { 9 } else { 14 }, &label);
        }
    }

    /// Draws GPUs side by side, and returns their lower edge.
    fn cards(&mut self, x: usize, mut y: usize, gpus: &[GpuIndex]) -> usize {
        for row in gpus.chunks(CARDS_PER_ROW) {
            row.iter().enumerate().for_each(|(i, &gpu)| self.card(x + i * CARD_WIDTH, y, gpu));
            y += CARD_HEIGHT;
        }
        y
    }

    fn card(&mut self, x: usize, y: usize, index: GpuIndex) {
        let scene = self.scene;
        let (gpu, reason) = (scene.node.gpu(index), &scene.reasons[index.0]);
        let name = gpu.name.as_deref().unwrap_or_default();
        let on_gpu = scene.ranks.iter().filter(|rank| rank.gpus.contains(&index));
        let ranks: IdSet = on_gpu.map(|rank| rank.number).collect();
        let (fill, last_line) = if ranks.is_empty() {
            (IDLE, reason.clone())
        } else {
            (colour(index), briefly_listed("rank", &ranks))
        };
        let outline = Rectangle { x, y, width: CARD_WIDTH - 5, height: CARD_HEIGHT - 6 };
        self.rectangle(outline, fill, &format!("{name} {reason}"));
        let free = gpu.free.map_or(String::new(), |free| format!(", {free} free"));
        self.text(x + 6, y + 17, 13, &format!("GPU {index}{free}"));
        self.text(x + 6, y + 33, 10, &clip(name, 31));
        self.text(x + 6, y + 48, 10, &clip(&last_line, 33));
    }
}

/// `rank 3`, `ranks 0,2,...,38`.
fn briefly_listed(noun: &str, set: &IdSet) -> String {
    if set.len() == 1 { listed(noun, set) } else { format!("{noun}s {}", brief(set)) }
}

fn colour(gpu: GpuIndex) -> &'static str {
    COLOURS[gpu.0 % COLOURS.len()]
}
