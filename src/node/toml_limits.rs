//! Refusing oversized TOML before the parser sees it.
//!
//! The parser keeps every token, and builds every table, before any of them can be checked. That
//! takes up to a hundred times the size of the text. The lexer alone keeps nothing.

use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::checks::{check_count, check_length};
use super::text::{ParseError, line_at};
use crate::sys::MAX_CPUS;

/// The largest node has a table for each CPU, and room for 90 processes on each GPU.
const MAX_TABLES: usize = 32_768;
/// Keys, values and punctuation marks. The links of the largest node are just over half of this.
const MAX_TOKENS: usize = 1_000_000;

#[derive(Default)]
struct TomlCounts {
    tokens: usize,
    tables: usize,
    gpus: usize,
    nics: usize,
    cpus: usize,
}

impl TomlCounts {
    fn add_header(&mut self, name: &str) {
        match name.trim_matches(['"', '\'']) {
            "gpu" => self.gpus += 1,
            "nic" => self.nics += 1,
            "cpu" => self.cpus += 1,
            _ => {}
        }
    }

    fn check(&self, line: usize) -> Result<(), ParseError> {
        check_count(self.gpus, "GPUs", line)?;
        check_count(self.nics, "NICs", line)?;
        let cause = if self.cpus > MAX_CPUS as usize {
            format!("more [[cpu]] tables than the limit of {MAX_CPUS} CPUs")
        } else if self.tables > MAX_TABLES {
            format!("more than the limit of {MAX_TABLES} tables")
        } else if self.tokens > MAX_TOKENS {
            format!("more than the limit of {MAX_TOKENS} keys, values and punctuation marks")
        } else {
            return Ok(());
        };
        Err(ParseError::new(line, cause))
    }
}

/// Checks the limits, and returns the text with spaces in place of its blank lines and comment
/// lines. Any number of those is then one token, and every offset stays.
pub fn checked(text: &str) -> Result<String, ParseError> {
    let mut compact = String::with_capacity(text.len());
    let mut counts = TomlCounts::default();
    let mut at_line_start = true;
    // Brackets that have not been closed, and the name after the `[[` that starts a line.
    let (mut depth, mut in_header, mut header) = (0usize, false, None);
    for token in Source::new(text).lex() {
        let (kind, span) = (token.kind(), token.span());
        let word = &text[span.start()..span.end()];
        let is_spacing = matches!(
            kind,
            TokenKind::Whitespace | TokenKind::Comment | TokenKind::Newline | TokenKind::Eof
        );
        if is_spacing && at_line_start {
            word.bytes().for_each(|_| compact.push(' '));
        } else {
            compact.push_str(word);
        }
        if is_spacing {
            if kind == TokenKind::Newline {
                (at_line_start, in_header) = (true, false);
            }
            continue;
        }
        let last_word = header.take();
        match kind {
            TokenKind::LeftSquareBracket => {
                if at_line_start && depth == 0 {
                    (in_header, counts.tables) = (true, counts.tables + 1);
                }
                depth += 1;
            }
            TokenKind::RightSquareBracket => {
                last_word.into_iter().for_each(|name| counts.add_header(name));
                depth = depth.saturating_sub(1);
            }
            // The table of `[[gpu.process]]` has been counted.
            TokenKind::Dot if in_header => in_header = false,
            // Each other dot in a key can make a table.
            TokenKind::LeftCurlyBracket | TokenKind::Dot => {
                (in_header, counts.tables) = (false, counts.tables + 1);
            }
            _ if in_header && depth == 2 => header = Some(word),
            _ => {}
        }
        (at_line_start, counts.tokens) = (false, counts.tokens + 1);
        // Lines are counted only for an error.
        let checks = check_length(word, 0).and_then(|()| counts.check(0));
        checks.map_err(|error| ParseError { line: line_at(text, span.start()), ..error })?;
    }
    Ok(compact)
}
