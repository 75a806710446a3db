//! The progress bar of `gpurun tune` and `gpurun farm`, on standard error.

use std::io::IsTerminal;

use super::output;
use super::show::clip;
use crate::options::Common;

const WIDTH: usize = 20;
/// The whole line fits a terminal of 80 columns.
const LINE_WIDTH: usize = 79;

/// It is drawn only on a terminal, and is cleared away when it is dropped.
pub struct ProgressBar {
    pub is_shown: bool,
}

impl ProgressBar {
    pub fn new(common: &Common) -> ProgressBar {
        ProgressBar { is_shown: !common.quiet && std::io::stderr().is_terminal() }
    }

    /// Draws `[=====     ] DONE/ALL TEXT`.
    pub fn draw(&self, done: usize, all: usize, text: &str) {
        let filled = "=".repeat(WIDTH * done / all.max(1));
        self.replace(&clip(&format!("[{filled:WIDTH$}] {done}/{all} {text}"), LINE_WIDTH));
    }

    /// Prints a message in the bar's place.
    pub fn say(&self, message: &str) {
        self.replace("");
        output::say(None, message);
    }

    fn replace(&self, line: &str) {
        if self.is_shown {
            output::aside(&format!("\r{line}\x1b[K"));
        }
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        self.replace("");
    }
}
