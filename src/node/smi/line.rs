//! Pasted text as lines of cells, without the terminal's and Markdown's decoration.

use regex_lite::Regex;

use crate::node::text::{BadCharacter, ParseError, STRAY_BYTE, is_invisible};

/// Far longer than a row of the largest table; anything longer is surrounding text.
const MAX_LINE: usize = 64 << 10;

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

/// The lines that hold anything besides a prefix or a rule.
pub fn split(text: &str) -> Vec<PastedLine> {
    // Real escapes, the ways that programs spell them, and what is left when the ESC is lost.
    let escape = Regex::new(r"(?:\x1b|\^\[|\\(?:x1[bB]|033|u001[bB]|e)|ESC|␛|�|←)?\[[0-9;]*[mK]")
        .expect("a valid pattern");
    let before_any_gpu = |(_, line): &(usize, &str)| !line.contains("GPU") && !line.contains("gpu");
    let mut lines = Vec::new();
    for (number, line) in (1..).zip(text.lines()).skip_while(before_any_gpu) {
        for part in unquote(line).lines() {
            if part.len() > MAX_LINE || !part.contains(char::is_alphabetic) {
                continue;
            }
            let line = PastedLine::new(number, &undecorate(part, &escape));
            if !line.cells.is_empty() {
                lines.push(line);
            }
        }
    }
    lines
}

/// Unfolds a table that is kept as a string in JSON or source code.
fn unquote(line: &str) -> String {
    if ![r"\nGPU0", r"\tGPU", r"\t X "].iter().any(|sign| line.contains(sign)) {
        return line.to_owned();
    }
    line.replace(r"\t", "\t").replace(r"\r", "").replace(r"\n", "\n").replace('"', " ")
}

/// Removes colours and Markdown's emphasis, and makes odd spaces and bars plain.
fn undecorate(line: &str, escape: &Regex) -> String {
    let uncoloured = if line.contains('[') { escape.replace_all(line, "") } else { line.into() };
    uncoloured
        .replace(|c| c == '*' || c == '`' || is_invisible(c), "")
        .replace(|c: char| c.is_whitespace() && !c.is_ascii(), " ")
        .replace(r"\_", "_")
        .replace("&nbsp;", " ")
        .replace('│', "|")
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
