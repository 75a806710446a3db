//! Bars and colours, for a terminal.

use crossterm::style::{Color, StyledContent, Stylize};

use crate::units::Mib;

/// From this share on, a bar is red.
const NEARLY_FULL: f64 = 0.9;

/// How the tables are to look.
#[derive(Clone, Copy, Default)]
pub struct Look {
    /// The terminal's width. Without a terminal there are no bars.
    pub width: Option<usize>,
    pub has_colour: bool,
    /// Whether to show each job's CPUs.
    pub cpus: bool,
}

impl Look {
    fn styled(self, text: StyledContent<&str>) -> String {
        if self.has_colour && !text.content().is_empty() {
            text.to_string()
        } else {
            text.content().to_string()
        }
    }

    pub fn bold(self, text: &str) -> String {
        self.styled(text.bold())
    }

    pub fn dim(self, text: &str) -> String {
        self.styled(text.dim())
    }

    /// For what is claimed.
    pub fn marked(self, text: &str) -> String {
        self.styled(text.dark_yellow())
    }

    /// A GPU's memory: used, then claimed and not used yet, then free for all.
    pub fn memory_bar(self, width: usize, total: Mib, free: Mib, unclaimed: Mib) -> String {
        let taken = |left: Mib| 1.0 - left.0 as f64 / total.0.max(1) as f64;
        self.bar(width, taken(free), taken(unclaimed))
    }

    pub fn load_bar(self, width: usize, percent: u32) -> String {
        let share = f64::from(percent) / 100.0;
        self.bar(width, share, share)
    }

    /// `spoken_for` includes `used`. The three parts differ without colour too.
    fn bar(self, width: usize, used: f64, spoken_for: f64) -> String {
        let cells = |share: f64| ((share * width as f64 + 0.5) as usize).min(width);
        let (used_cells, all_cells) = (cells(used), cells(spoken_for.max(used)));
        let colour = if spoken_for >= NEARLY_FULL { Color::DarkRed } else { Color::DarkGreen };
        [
            self.styled("█".repeat(used_cells).as_str().with(colour)),
            self.marked(&"▒".repeat(all_cells - used_cells)),
            self.dim(&"·".repeat(width - all_cells)),
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_has_its_width_whatever_the_driver_says() {
        let bar =
            |free, unclaimed| Look::default().memory_bar(8, Mib(80), Mib(free), Mib(unclaimed));
        assert_eq!(bar(60, 30), "██▒▒▒···");
        assert_eq!(bar(0, 0), "████████");
        assert_eq!(bar(90, 90), "········");
        assert_eq!(Look::default().load_bar(4, 250), "████");
    }
}
