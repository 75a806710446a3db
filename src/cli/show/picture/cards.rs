//! One GPU in the picture: its number, its ranks, its model and its memory.

use maud::{Markup, html};

use super::palette::{FAINT, INK, SPARE, TAKEN, colour};
use super::scene::{MemoryBar, Scene, briefly_listed};
use crate::cli::show::text::clip;
use crate::node::GpuIndex;

pub const CARD_HEIGHT: usize = 60;
/// The space between cards, and around what a box holds.
pub const GAP: usize = 8;

/// A card with its upper left corner at the origin.
pub fn draw(scene: &Scene, index: GpuIndex, width: usize) -> Markup {
    let (drawn, ranks) = (&scene.gpus[index.0], scene.ranks_on(index));
    let name = scene.node.gpu(index).name.as_deref().unwrap_or_default();
    let is_used = !ranks.is_empty();
    let users = if is_used { briefly_listed("rank", &ranks) } else { drawn.reason.clone() };
    let label = drawn.memory.as_ref().map_or("", |memory| &memory.label);
    let (inner, chip) = (width - 2 * GAP, if index.0 < 10 { 54 } else { 66 });
    let characters = |pixels: usize| pixels * 10 / 62;
    // The label comes first, and the name has the rest of the line.
    let room_for_name = characters(inner).saturating_sub(label.len());
    let middle = if drawn.memory.is_some() { 41 } else { 46 };
    html! {
        title { "GPU " (index) " " (name) ": " (drawn.reason) }
        rect.card width=(width) height=(CARD_HEIGHT) rx="6" fill="white" stroke-width="1.5"
            stroke=(if is_used { colour(index) } else { TAKEN })
            stroke-dasharray=[(!is_used).then_some("3 3")] {}
        @if is_used {
            rect x=(GAP) y="7" width=(chip) height="19" rx="4" fill=(colour(index)) {}
        } @else {
            rect.spare x=(GAP) y="7" width=(chip) height="19" rx="4" fill=(SPARE) {}
        }
        text x=(GAP + chip / 2) y="21" font-size="13" font-weight="600" text-anchor="middle"
            fill=[is_used.then_some(INK)] { "GPU " (index) }
        text x=(GAP + chip + 6) y="21" font-size="12" {
            (clip(&users, characters(inner - chip - 6)))
        }
        @if room_for_name >= 8 && !name.is_empty() {
            text.faint x=(GAP) y=(middle) font-size="11" fill=(FAINT) {
                (clip(short_name(name, room_for_name), room_for_name))
            }
        }
        @if let Some(memory) = &drawn.memory {
            text x=(width - GAP) y=(middle) font-size="11" text-anchor="end" { (label) }
            (bar(memory, bar_width(scene, memory, inner), colour(index)))
        }
    }
}

/// A model without its maker, where the whole name does not fit.
fn short_name(name: &str, room: usize) -> &str {
    let without_maker = ["NVIDIA ", "AMD ", "Intel "].iter().find_map(|it| name.strip_prefix(it));
    if name.len() > room { without_maker.unwrap_or(name) } else { name }
}

/// All bars of a node have one scale, so a smaller GPU has a shorter one.
fn bar_width(scene: &Scene, memory: &MemoryBar, room: usize) -> usize {
    let totals = scene.gpus.iter().filter_map(|gpu| Some(gpu.memory.as_ref()?.total.0));
    let share = memory.total.0 as f64 / totals.max().unwrap_or(0).max(1) as f64;
    (share * room as f64).ceil() as usize
}

fn bar(memory: &MemoryBar, width: usize, colour: &str) -> Markup {
    let length = |mib: u64| {
        let share = mib as f64 / memory.total.0.max(1) as f64;
        (share.min(1.0) * width as f64).ceil() as usize
    };
    let others = length(memory.others.0);
    let own = length(memory.own.0).min(width - others);
    html! {
        rect.spare x=(GAP) y="46" width=(width) height="7" fill=(SPARE) {}
        @if others > 0 { rect x=(GAP) y="46" width=(others) height="7" fill=(TAKEN) {} }
        @if own > 0 { rect x=(GAP + others) y="46" width=(own) height="7" fill=(colour) {} }
    }
}
