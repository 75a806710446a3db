//! A quick search for the lines that a pattern may match.
//!
//! The engine that defines the patterns of `--maximize` is small and slow. A lazy DFA for a slightly
//! wider pattern rules out nearly all other lines, at a few instructions for each byte.

use std::ops::{Range, RangeInclusive};

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, HirKind, Look, Repetition};

/// What ends a line. A progress bar redraws its line after a carriage return.
pub const LINE_ENDS: [char; 2] = ['\r', '\n'];

/// The most memory that a pattern may take, in bytes.
const MAX_SIZE: usize = 4 << 20;

pub struct Sieve {
    dfa: DFA,
    cache: Cache,
}

impl Sieve {
    /// `None` for a pattern that it cannot stand in for, such as one with `[µu]`.
    pub fn new(pattern: &str) -> Option<Sieve> {
        // Here `\xb5` would be a byte, and there it is a character.
        if pattern.match_indices(r"\x").any(|(at, _)| !is_ascii_escape(&pattern[at + 2..])) {
            return None;
        }
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).ok()?;
        if parsed.properties().minimum_len() == Some(0) {
            return None;
        }
        let config = thompson::Config::new()
            .utf8(false)
            .which_captures(thompson::WhichCaptures::None)
            .nfa_size_limit(Some(MAX_SIZE));
        let nfa =
            thompson::Compiler::new().configure(config).build_from_hir(&widen(&parsed)).ok()?;
        let dfa = DFA::builder().build_from_nfa(nfa).ok()?;
        Some(Sieve { cache: dfa.create_cache(), dfa })
    }

    /// The lines of a text that may match, in order; `None` if it cannot tell.
    pub fn lines(&mut self, text: &str) -> Option<Vec<Range<usize>>> {
        let is_end = |byte: &u8| LINE_ENDS.contains(&char::from(*byte));
        let (bytes, mut lines, mut from) = (text.as_bytes(), Vec::new(), 0);
        while from < bytes.len() {
            let rest = Input::new(bytes).range(from..).earliest(true);
            let Some(found) = self.dfa.try_search_fwd(&mut self.cache, &rest).ok()? else { break };
            let (before, after) = bytes.split_at(found.offset());
            let start = before.iter().rposition(is_end).map_or(0, |at| at + 1);
            let end = before.len() + after.iter().position(is_end).unwrap_or(after.len());
            lines.push(start..end);
            from = end + 1;
        }
        Some(lines)
    }
}

/// Whether the digits after a `\x` are two that name an ASCII character.
fn is_ascii_escape(digits: &str) -> bool {
    digits.starts_with(|first| ('0'..='7').contains(&first))
}

/// A pattern for the bytes of many lines, which matches at least where `pattern` matches the
/// characters of one.
fn widen(pattern: &Hir) -> Hir {
    match pattern.kind() {
        HirKind::Class(Class::Bytes(class)) => one_character(class.clone()),
        HirKind::Class(Class::Unicode(_)) => one_character(bytes(0..=0xff)),
        HirKind::Look(Look::Start | Look::StartLF) => Hir::look(Look::StartCRLF),
        HirKind::Look(Look::End | Look::EndLF) => Hir::look(Look::EndCRLF),
        HirKind::Repetition(repetition) => Hir::repetition(repetition.with(widen(&repetition.sub))),
        HirKind::Capture(group) => widen(&group.sub),
        HirKind::Concat(parts) => Hir::concat(parts.iter().map(widen).collect()),
        HirKind::Alternation(parts) => Hir::alternation(parts.iter().map(widen).collect()),
        HirKind::Empty | HirKind::Literal(_) | HirKind::Look(_) => pattern.clone(),
    }
}

/// A character that starts with one of these bytes, and does not end a line.
fn one_character(mut first: ClassBytes) -> Hir {
    LINE_ENDS.iter().for_each(|&end| first.difference(&bytes(end as u8..=end as u8)));
    let is_ascii = first.is_ascii();
    let first = Hir::class(Class::Bytes(first));
    if is_ascii {
        return first;
    }
    let sub = Box::new(Hir::class(Class::Bytes(bytes(0x80..=0xbf))));
    Hir::concat(vec![first, Hir::repetition(Repetition { min: 0, max: None, greedy: true, sub })])
}

fn bytes(range: RangeInclusive<u8>) -> ClassBytes {
    ClassBytes::new([ClassBytesRange::new(*range.start(), *range.end())])
}
