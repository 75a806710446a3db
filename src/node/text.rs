//! Text files as editors, terminals and other systems leave them.

use std::io::Read;

/// A fault at one place in a file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: String,
}

impl ParseError {
    /// A fault on a line.
    pub fn new(line: usize, cause: impl ToString) -> ParseError {
        ParseError { line, cause: cause.to_string() }
    }

    /// A fault at a byte offset in `text`.
    pub fn at(text: &str, offset: usize, cause: impl ToString) -> ParseError {
        let before = text.bytes().take(offset);
        ParseError::new(before.filter(|&byte| byte == b'\n').count() + 1, cause)
    }

    /// A fault in the TOML `text`, with the line itself, since the cause may not name the key.
    pub fn toml(text: &str, error: &toml::de::Error) -> ParseError {
        let mut fault =
            ParseError::at(text, error.span().map_or(0, |span| span.start), error.message().trim());
        let line: String =
            text.lines().nth(fault.line - 1).unwrap_or_default().trim().chars().take(60).collect();
        fault.cause = format!("{line}: {}", fault.cause);
        fault
    }
}

/// Reads at most `limit` bytes as text with Unix line ends; `None` if there are more.
pub fn read(source: impl Read, limit: u64) -> std::io::Result<Option<String>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then(|| decode(&bytes)))
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => utf16(u16::from_be_bytes),
        // What is not UTF-8 is taken as Latin-1, which keeps names and non-breaking spaces.
        _ => String::from_utf8(bytes.to_vec())
            .unwrap_or_else(|_| bytes.iter().map(|&b| char::from(b)).collect()),
    };
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n");
    let plain = |c| match c {
        '\r' => Some('\n'),
        '\u{a0}' | '\u{2002}'..='\u{200a}' | '\u{202f}' | '\u{3000}' => Some(' '),
        '\u{feff}' | '\u{200b}' | '\u{1a}' => None,
        c => Some(c),
    };
    text.chars().filter_map(plain).collect()
}
