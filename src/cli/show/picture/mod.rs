//! A placement as an SVG picture. Each NUMA node is a row, with its cores on the left and the GPUs
//! next to them on the right. The GPUs form one column, and their links run beside it.
//!
//! A core has the colour of its rank's GPU, so a far rank stands out.

mod cards;
mod cores;
mod links;
mod palette;
mod rows;
mod scene;

use maud::{Markup, PreEscaped, html};

pub use scene::{DrawnGpu, DrawnRank, MemoryBar, Scene};

use super::text::wrap;
use crate::node::GpuIndex;
use cards::{CARD_HEIGHT, GAP};
use cores::{CoreGrid, TITLE};
use links::Wiring;
use palette::{FAINT, INK, STYLE, TAKEN};

const FILE_WIDTH: usize = 760;
const MARGIN: usize = 10;

/// The picture as a file of its own.
pub fn svg(scene: &Scene) -> String {
    draw(scene, FILE_WIDTH).into_string() + "\n"
}

/// The picture as an element, laid out for `width` pixels. It scales to the room that it gets.
/// Every element in it is closed, so that it is XML as well as HTML.
pub fn draw(scene: &Scene, width: usize) -> Markup {
    let rows = rows::rows(scene.node);
    let order: Vec<GpuIndex> = rows.iter().flat_map(|row| row.gpus.iter().copied()).collect();
    let wiring = Wiring::of(scene.node, &order);
    let panel = width - 2 * MARGIN - wiring.width();
    let card_width = if order.is_empty() { 0 } else { (panel * 2 / 5).clamp(184, 300) };
    let card_x = MARGIN + panel - GAP - card_width;
    let grid = CoreGrid::new(scene, &rows, card_x - MARGIN - 3 * GAP);

    let (mut parts, mut y, mut middles) = (Vec::new(), MARGIN, Vec::new());
    if let Some(headline) = &scene.headline {
        parts.push(html! {
            text x=(MARGIN) y=(y + 16) font-size="17" font-weight="600" { (headline) }
        });
        y += 28;
    }
    for row in &rows {
        let cards = row.gpus.len() * (CARD_HEIGHT + GAP);
        let height = cards.max(TITLE + grid.height(row.cores.len())) + GAP;
        parts.push(html! {
            rect.panel x=(MARGIN) y=(y) width=(panel) height=(height) rx="8" fill="#f1f4f6" {}
            text.faint x=(MARGIN + GAP) y=(y + 18) font-size="12" fill=(FAINT) {
                (row.title((card_x - MARGIN - GAP) * 10 / 64))
            }
        });
        let grid_height = grid.height(row.cores.len());
        let grid_top = y + TITLE.max((height - grid_height) / 2);
        parts.extend(grid.draw(MARGIN + GAP, grid_top, row.cores));
        let first = middles.len();
        let first_card = y + (height - cards + GAP) / 2;
        for (i, &gpu) in row.gpus.iter().enumerate() {
            let top = first_card + i * (CARD_HEIGHT + GAP);
            parts.push(html! {
                g transform={ "translate(" (card_x) " " (top) ")" } {
                    (cards::draw(scene, gpu, card_width))
                }
            });
            middles.push(top + CARD_HEIGHT / 2);
        }
        if !row.cores.is_empty() && !row.gpus.is_empty() {
            let from = MARGIN + GAP + grid.width(row.cores.len());
            let level = (y + height / 2).clamp(grid_top + GAP, grid_top + grid_height - GAP);
            parts.push(fork(from, level, card_x, &middles[first..]));
        }
        y += height + GAP;
    }
    parts.extend(wiring.draw(card_x + card_width, &middles));
    for key in wiring.keys() {
        parts.push(key.draw(MARGIN, y + 12));
        y += 18;
    }
    for line in wrap(&legend(scene, &grid), (width - 2 * MARGIN) * 10 / 62) {
        parts.push(
            html! { text.faint x=(MARGIN) y=(y + 12) font-size="12" fill=(FAINT) { (line) } },
        );
        y += 16;
    }
    let height = y + MARGIN;
    html! {
        svg.placement xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (width) " " (height) }
            width="100%" style={ "max-width:" (width * 3 / 2) "px" } font-family="sans-serif"
            fill=(INK) {
            "\n" style { (PreEscaped(STYLE)) }
            "\n" rect.paper width=(width) height=(height) fill="white" {} "\n"
            @for part in &parts { (part) "\n" }
        }
    }
}

/// The line from a row's cores, which end at `from` and `level`, to each of its cards.
fn fork(from: usize, level: usize, card_x: usize, middles: &[usize]) -> Markup {
    let branch = |middle| format!("M{} {level}V{middle}H{card_x}", card_x - GAP - 2);
    let branches: String = middles.iter().map(branch).collect();
    html! {
        path d={ "M" (from) " " (level) "H" (card_x - GAP - 2) (branches) } fill="none"
            stroke=(TAKEN) {}
    }
}

fn legend(scene: &Scene, grid: &CoreGrid) -> String {
    let mut sentences = Vec::new();
    if !scene.node.cores.is_empty() {
        sentences.push(if grid.shows_cpus() {
            "A square is a core, with its rank (large) and first CPU (small),"
        } else {
            "A square is a core, with its rank,"
        });
        sentences.push("in the colour of the rank's GPU. A grey one is unused.");
    }
    if grid.has_shared_cpus() {
        sentences.push("A + means that more ranks share it.");
    }
    if scene.gpus.iter().any(|gpu| gpu.memory.is_some()) {
        sentences.push(scene.memory_legend);
    }
    sentences.join(" ")
}
