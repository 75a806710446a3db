//! Pasted text as lines of cells, without the terminal's and Markdown's decoration.

use std::borrow::Cow;

use regex_lite::Regex;

use crate::node::MAX_GPUS;
use crate::node::text::{BadCharacter, ParseError, STRAY_BYTE, is_invisible};

/// Far longer than a row of the largest table; anything longer is surrounding text.
const MAX_LINE: usize = 48 << 10;
/// The rows of the largest table, and as many lines again for its legend.
const MAX_TABLE_LINES: usize = 4 * MAX_GPUS;
/// The largest table has just over 2 MiB if its tabs have become spaces.
const MAX_MIB: usize = 3;
/// The largest table has 265,000.
const MAX_CELLS: usize = 400_000;

pub struct PastedLine {
    /// Counted from 1.
    pub number: usize,
    pub cells: Vec<Cell>,
    /// Whether bars separate the cells, so that a blank one is there to see.
    pub ruled: bool,
    /// How many cells start before its last stray byte, which is read as a space.
    cells_before_stray_byte: Option<usize>,
}

impl PastedLine {
    fn new(number: usize, text: &str) -> PastedLine {
        let ruled = text.matches('|').count() >= 2;
        let cells_of = |text: &str| {
            let text = text.replace(STRAY_BYTE, " ");
            if ruled { between_bars(&text) } else { words(&text) }
        };
        let before_stray_byte = text.rsplit_once(STRAY_BYTE).map(|(before, _)| before);
        PastedLine {
            number,
            cells: cells_of(text),
            ruled,
            cells_before_stray_byte: before_stray_byte.map(|before| cells_of(before).len()),
        }
    }

    pub fn has_stray_byte(&self) -> bool {
        self.cells_before_stray_byte.is_some()
    }

    pub fn stray_byte_error(&self) -> ParseError {
        ParseError::new(self.number, BadCharacter::StrayByte)
    }

    /// Refuses a stray byte anywhere in the line.
    pub fn check_bytes(&self) -> Result<(), ParseError> {
        if self.has_stray_byte() { Err(self.stray_byte_error()) } else { Ok(()) }
    }

    /// Refuses a stray byte in or after the cell `first`. What stands before that cell is a prefix.
    pub fn check_bytes_from(&self, first: usize) -> Result<(), ParseError> {
        match self.cells_before_stray_byte {
            Some(count) if count > first => Err(self.stray_byte_error()),
            _ => Ok(()),
        }
    }
}

pub struct Cell {
    pub text: String,
    /// Where it starts on a terminal.
    pub column: usize,
}

pub fn is_unknown(cell: &str) -> bool {
    ["", "N/A", "NA", "-", "?"].iter().any(|mark| cell.eq_ignore_ascii_case(mark))
}

/// The lines that hold anything besides a prefix or a rule, and that could belong to a table.
/// `starts_rows` tells the first row of one.
pub fn split(
    text: &str,
    starts_rows: fn(&PastedLine) -> bool,
) -> Result<Vec<PastedLine>, ParseError> {
    // Real escapes, the ways that programs spell them, and what is left when the ESC is lost.
    let escape = Regex::new(r"(?:\x1b|\^\[|\\(?:x1[bB]|033|u001[bB]|e)|ESC|␛|�|←)?\[[0-9;]*[mK]")
        .expect("a valid pattern");
    let mut lines = Vec::new();
    let (mut bytes, mut cells) = (0, 0);
    // How many more lines to keep even if they name no GPU.
    let mut wanted = 0usize;
    for (number, line) in (1..).zip(text.lines()) {
        if wanted == 0 && !names_first_gpus(line) {
            continue;
        }
        for part in unquote(line).lines() {
            if part.len() > MAX_LINE || !part.contains(char::is_alphabetic) {
                continue;
            }
            let line = PastedLine::new(number, &undecorate(part, &escape));
            (bytes, cells) = (bytes + part.len(), cells + line.cells.len());
            if bytes > MAX_MIB << 20 || cells > MAX_CELLS {
                let cause = format!(
                    "the tables, and the text that mentions GPU0, pass the limit of {MAX_MIB} MiB or \
                     {MAX_CELLS} words; keep only the table"
                );
                return Err(ParseError::new(number, cause));
            }
            if line.cells.is_empty() {
                continue;
            }
            wanted = wanted.saturating_sub(1).max(usize::from(names_first_gpus(part)));
            if starts_rows(&line) {
                wanted = MAX_TABLE_LINES;
            }
            lines.push(line);
        }
    }
    Ok(lines)
}

/// Whether a line may be a header or one of the first rows, before its decoration is gone.
fn names_first_gpus(line: &str) -> bool {
    let mut mentions = line.match_indices("GPU").chain(line.match_indices("gpu"));
    mentions.any(|(at, word)| {
        let mut rest = line[at + word.len()..].chars().take(8).filter(char::is_ascii_alphanumeric);
        matches!(rest.next(), Some('0' | '1'))
    })
}

/// Unfolds a table that is kept as a string in JSON or source code.
fn unquote(line: &str) -> Cow<'_, str> {
    if ![r"\nGPU0", r"\tGPU", r"\t X "].iter().any(|sign| line.contains(sign)) {
        return line.into();
    }
    line.replace(r"\t", "\t").replace(r"\r", "").replace(r"\n", "\n").replace('"', " ").into()
}

/// Removes colours and Markdown's emphasis, and makes odd spaces and bars plain.
fn undecorate(line: &str, escape: &Regex) -> String {
    let uncoloured = if has_escape(line) { escape.replace_all(line, "") } else { line.into() };
    uncoloured
        .replace(|c| c == '*' || c == '`' || is_invisible(c), "")
        .replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ")
        .replace(r"\_", "_")
        .replace("&nbsp;", " ")
        .replace('│', "|")
}

/// A quick test, since log prefixes have brackets too and the pattern is slow.
fn has_escape(line: &str) -> bool {
    let is_code = |c: char| c.is_ascii_digit() || c == ';';
    line.split('[').skip(1).any(|rest| rest.trim_start_matches(is_code).starts_with(['m', 'K']))
}

fn between_bars(line: &str) -> Vec<Cell> {
    let cell = |(column, text): (usize, &str)| Cell { text: text.trim().to_owned(), column };
    line.split('|').enumerate().map(cell).collect()
}

fn words(line: &str) -> Vec<Cell> {
    let mut cells: Vec<Cell> = Vec::new();
    let (mut column, mut in_word) = (0, false);
    for c in line.chars() {
        match cells.last_mut() {
            _ if c.is_whitespace() || c == '|' => in_word = false,
            // A list that someone spaced out, "0-15, 32-47", is still one cell.
            Some(cell) if in_word || (cell.text.ends_with(',') && c.is_ascii_digit()) => {
                cell.text.push(c);
                in_word = true;
            }
            _ => {
                cells.push(Cell { text: c.into(), column });
                in_word = true;
            }
        }
        column = if c == '\t' { (column / 8 + 1) * 8 } else { column + 1 };
    }
    cells
}
