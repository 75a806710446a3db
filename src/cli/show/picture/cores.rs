//! The cores in the picture, as squares of one size.

use std::collections::HashMap;

use maud::{Markup, html};

use super::cards::{CARD_HEIGHT, GAP};
use super::palette::{FAINT, INK, NO_GPU, SPARE, colour};
use super::rows::NumaRow;
use super::scene::Scene;
use crate::node::Core;
use crate::sys::IdSet;
use crate::units::listed;

/// The height of a row's title, above its cores.
pub const TITLE: usize = 26;
const LARGEST: usize = 44;
const SMALLEST: usize = 22;
/// A square of this size has room for its CPU's number too.
const ROOMY: usize = 30;

pub struct CoreGrid<'a> {
    scene: &'a Scene<'a>,
    /// The ranks on each CPU, by their places in the scene.
    ranks_on: HashMap<u32, Vec<usize>>,
    width: usize,
    /// From one square to the next.
    pitch: usize,
}

impl<'a> CoreGrid<'a> {
    /// Takes the largest squares with which no row is much taller than its GPUs need.
    pub fn new(scene: &'a Scene, rows: &[NumaRow], width: usize) -> CoreGrid<'a> {
        let mut ranks_on: HashMap<u32, Vec<usize>> = HashMap::new();
        for (place, rank) in scene.ranks.iter().enumerate() {
            rank.cpus.iter().for_each(|cpu| ranks_on.entry(cpu).or_default().push(place));
        }
        let mut grid = CoreGrid { scene, ranks_on, width, pitch: LARGEST };
        let room = |row: &NumaRow| {
            (row.gpus.len() * (CARD_HEIGHT + GAP)).saturating_sub(TITLE).max(2 * ROOMY + 8)
        };
        while grid.pitch > SMALLEST
            && rows.iter().any(|row| grid.height(row.cores.len()) > room(row))
        {
            grid.pitch -= 1;
        }
        // One line of somewhat smaller squares uses the room better than two short ones.
        let longest = rows.iter().map(|row| row.cores.len()).max().unwrap_or(0).max(1);
        if width / longest >= ROOMY {
            grid.pitch = (width / longest).min(LARGEST);
        }
        grid
    }

    pub fn shows_cpus(&self) -> bool {
        self.pitch >= ROOMY
    }

    pub fn has_shared_cpus(&self) -> bool {
        self.ranks_on.values().any(|ranks| ranks.len() > 1)
    }

    /// Lines of equal length look best, so a few more lines are fine if they make them so.
    fn columns(&self, cores: usize) -> usize {
        let most = (self.width / self.pitch).max(1);
        if cores <= most {
            return cores.max(1);
        }
        let even = (most * 2 / 3..=most).rfind(|&columns| cores.is_multiple_of(columns));
        even.unwrap_or(cores.div_ceil(cores.div_ceil(most)))
    }

    pub fn width(&self, cores: usize) -> usize {
        self.columns(cores) * self.pitch
    }

    pub fn height(&self, cores: usize) -> usize {
        cores.div_ceil(self.columns(cores)) * self.pitch
    }

    pub fn draw(&self, x: usize, y: usize, cores: &[Core]) -> Vec<Markup> {
        let columns = self.columns(cores.len());
        let square = |(i, core)| {
            self.square(x + i % columns * self.pitch, y + i / columns * self.pitch, core)
        };
        cores.iter().enumerate().map(square).collect()
    }

    fn square(&self, x: usize, y: usize, core: &Core) -> Markup {
        let all = &self.scene.ranks;
        let places: IdSet =
            core.cpus.iter().filter_map(|cpu| self.ranks_on.get(&cpu)).flatten().copied().collect();
        let ranks: IdSet = places.iter().map(|place| all[place as usize].number).collect();
        let gpu = places.first().and_then(|place| all[place as usize].gpus.first());
        let is_spare = ranks.is_empty();
        let fill = if is_spare { SPARE } else { gpu.map_or(NO_GPU, |&gpu| colour(gpu)) };
        let users = if is_spare { "unused".into() } else { listed("rank", &ranks) };
        let side = self.pitch - 3;
        html! {
            rect class=[is_spare.then_some("spare")] x=(x) y=(y) width=(side) height=(side) rx="3"
                fill=(fill) { title { (listed("CPU", &core.cpus)) ": " (users) } }
            @if self.shows_cpus() {
                text class=[is_spare.then_some("faint")] x=(x + 3) y=(y + 9) font-size="8"
                    fill=(if is_spare { FAINT } else { INK }) { (core.cpus.first().unwrap_or(0)) }
            }
            @if let Some(first) = ranks.first() {
                @let label = format!("{first}{}", if ranks.len() > 1 { "+" } else { "" });
                @let size = (side * 3 / 2 / label.len()).min(side / 2 + 2).min(15);
                @let lowered = if self.shows_cpus() { 4 } else { 0 };
                text x=(x + side / 2) y=(y + side / 2 + size * 2 / 5 + lowered) font-size=(size)
                    text-anchor="middle" fill=(INK) { (label) }
            }
        }
    }
}
