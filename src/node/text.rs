//! Text files, and errors that name a line of one.

use std::io::Read;

/// What [`read`] puts in place of a byte that is not UTF-8. It does no harm in a comment, so each
/// reader looks for it in the parts that it uses. It is not U+FFFD, which a valid file may hold.
pub const STRAY_BYTE: char = '\u{ffff}';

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
        ParseError::new(line_at(text, offset), cause)
    }
}

/// A character that is hard to see in an editor, in a place where it cannot be used.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum BadCharacter {
    #[error("this line holds a byte that is not UTF-8 text; save the file as UTF-8")]
    StrayByte,
    #[error(
        "this line holds a zero byte, as in a binary file or in UTF-16 without a byte order mark; save the file as UTF-8"
    )]
    ZeroByte,
    #[error("a non-breaking space (U+00A0) stands outside quotes; replace it with a plain space")]
    NonBreakingSpace,
    #[error("a special space (U+{:04X}) stands outside quotes; replace it with a plain space", u32::from(*.0))]
    SpecialSpace(char),
    #[error("{0} is a word processor's quotation mark; replace it with a plain \" or '")]
    CurlyQuote(char),
    #[error("an invisible character (U+{:04X}) stands outside quotes; delete it", u32::from(*.0))]
    Invisible(char),
}

impl BadCharacter {
    /// What is wrong with `c` in a quoted value.
    pub fn inside_quotes(c: char) -> Option<BadCharacter> {
        match c {
            STRAY_BYTE => Some(BadCharacter::StrayByte),
            '\0' => Some(BadCharacter::ZeroByte),
            _ => None,
        }
    }

    /// What is wrong with `c` in a name, or between the names and values.
    pub fn outside_quotes(c: char) -> Option<BadCharacter> {
        match c {
            '\u{a0}' => Some(BadCharacter::NonBreakingSpace),
            '\u{2018}' | '\u{2019}' | '\u{201c}'..='\u{201e}' => Some(BadCharacter::CurlyQuote(c)),
            _ if c.is_whitespace() && !c.is_ascii() => Some(BadCharacter::SpecialSpace(c)),
            _ if is_invisible(c) => Some(BadCharacter::Invisible(c)),
            _ => BadCharacter::inside_quotes(c),
        }
    }
}

/// A zero-width space, a byte order mark in the middle of a file, or the end-of-file mark of DOS.
pub fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200b}' | '\u{feff}' | '\u{1a}')
}

/// The line of a byte offset in `text`, counted from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// Reads at most `limit` bytes as text with Unix line ends; `None` if there are more.
///
/// The text is UTF-8, unless a byte order mark says that it is UTF-16.
pub fn read(source: impl Read, limit: u64) -> std::io::Result<Option<String>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Ok(None);
    }
    let (mut text, _, has_stray_bytes) = encoding_rs::UTF_8.decode(&bytes);
    if has_stray_bytes {
        text = text.replace(char::REPLACEMENT_CHARACTER, &STRAY_BYTE.to_string()).into();
    }
    for line_end in ["\r\r\n", "\r\n", "\r"] {
        if text.contains(line_end) {
            text = text.replace(line_end, "\n").into();
        }
    }
    Ok(Some(text.into_owned()))
}
