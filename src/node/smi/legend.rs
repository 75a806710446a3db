//! Newer drivers head the columns NIC0, NIC1 and give the names in a legend below the table.

use std::collections::HashMap;

use super::line::PastedLine;
use crate::node::MAX_GPUS;
use crate::node::text::ParseError;

struct LegendEntry {
    /// Its place among the lines.
    line: usize,
    /// The cell of its label.
    cell: usize,
}

/// Every `LABEL: NAME` in a paste.
pub struct Legend<'a> {
    lines: &'a [PastedLine],
    entries: HashMap<&'a str, Vec<LegendEntry>>,
}

impl Legend<'_> {
    pub fn of(lines: &[PastedLine]) -> Legend<'_> {
        let mut entries: HashMap<&str, Vec<LegendEntry>> = HashMap::new();
        for (line, pasted) in lines.iter().enumerate() {
            for (cell, pair) in pasted.cells.windows(2).enumerate() {
                if let Some(label) = pair[0].text.strip_suffix(':') {
                    entries.entry(label).or_default().push(LegendEntry { line, cell });
                }
            }
        }
        Legend { lines, entries }
    }

    /// The name for a column of a table that the lines `after` follow; without one, its label.
    pub fn name(&self, label: &str, after: &[PastedLine]) -> Result<String, ParseError> {
        let start = self.lines.len() - after.len();
        let entries = self.entries.get(label).map_or(&[][..], Vec::as_slice);
        let next = entries.get(entries.partition_point(|entry| entry.line < start));
        let Some(entry) = next.filter(|entry| entry.line < start + 2 * MAX_GPUS) else {
            return Ok(label.to_owned());
        };
        let line = &self.lines[entry.line];
        line.check_bytes_from(entry.cell)?;
        Ok(line.cells[entry.cell + 1].text.clone())
    }
}
