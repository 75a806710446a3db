//! The pattern of `--maximize` or `--minimize`, and the search for its last match in a run's output.

use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::str::FromStr;

use regex_lite::{Match, Regex};

use super::sieve::{LINE_ENDS, Sieve};

/// The output is read from its end, in blocks of this many bytes. A longer line is searched in pieces.
const BLOCK: usize = 1 << 20;
/// In such a line, a figure is seen with at least this many bytes on either side.
const CONTEXT: usize = 4 << 10;

/// A regular expression that finds a figure within one line.
#[derive(Clone, Debug)]
pub struct FigurePattern(Regex);

impl FromStr for FigurePattern {
    type Err = regex_lite::Error;

    fn from_str(text: &str) -> Result<FigurePattern, Self::Err> {
        Regex::new(text).map(FigurePattern)
    }
}

impl fmt::Display for FigurePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether a block begins or ends within a long line.
#[derive(Clone, Copy, Default)]
struct CutEnds {
    start: bool,
    end: bool,
}

impl FigurePattern {
    /// As the user wrote it.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The text of the last match: its first group, or else the whole of it.
    pub fn last_in(&self, mut output: impl Read + Seek) -> io::Result<Option<String>> {
        let (mut sieve, mut block) = (Sieve::new(self.as_str()), Vec::new());
        let (mut end, mut cut) = (output.seek(SeekFrom::End(0))?, CutEnds::default());
        while end > 0 {
            // With the byte before them, which tells whether they start a line.
            let start = end.saturating_sub(BLOCK as u64 + 1);
            block.resize((end - start) as usize, 0);
            output.seek(SeekFrom::Start(start))?;
            output.read_exact(&mut block)?;
            let first_end = block.iter().position(|&byte| LINE_ENDS.contains(&byte.into()));
            cut = CutEnds { start: start > 0 && first_end.is_none(), end: cut.start };
            let (skipped, next_end) = match first_end {
                _ if start == 0 => (0, 0),
                Some(at) => (at + 1, start + at as u64),
                None => (0, start + 2 * CONTEXT as u64),
            };
            let found = match str::from_utf8(&block[skipped..]) {
                Ok(text) => self.last_in_block(text, cut, sieve.as_mut()),
                Err(_) => {
                    let text = String::from_utf8_lossy(&block[skipped..]);
                    self.last_in_block(&text, cut, sieve.as_mut())
                }
            };
            if found.is_some() {
                return Ok(found);
            }
            end = next_end;
        }
        Ok(None)
    }

    fn last_in_block(&self, text: &str, cut: CutEnds, sieve: Option<&mut Sieve>) -> Option<String> {
        // A figure near a cut is left to the neighbouring block, which overlaps this one.
        let first = if cut.start { CONTEXT } else { 0 };
        let last = if cut.end { text.len().saturating_sub(CONTEXT) } else { text.len() };
        let in_line = |line: &str| {
            let offset = line.as_ptr().addr() - text.as_ptr().addr();
            let is_ours = |figure: &Match| (first..=last).contains(&(offset + figure.start()));
            self.figures(line).filter(is_ours).last().map(|figure| figure.as_str().to_owned())
        };
        match sieve.and_then(|sieve| sieve.lines(text)) {
            Some(lines) => lines.into_iter().rev().find_map(|line| in_line(&text[line])),
            None => text.rsplit(LINE_ENDS).find_map(in_line),
        }
    }

    fn figures<'a>(&self, line: &'a str) -> impl Iterator<Item = Match<'a>> {
        let matches = self.0.captures_iter(line);
        matches.filter_map(|found| found.iter().skip(1).flatten().next().or(found.get(0)))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn last(pattern: &str, output: &[u8]) -> Option<String> {
        pattern.parse::<FigurePattern>().unwrap().last_in(Cursor::new(output)).unwrap()
    }

    const PATTERN_PARTS: &[&str] = &[
        "r",
        "R",
        "1",
        " ",
        "µ",
        ".",
        ".*",
        ".{2}",
        r"\d",
        r"(\d+)",
        r"(\S+)",
        r"\s",
        r"\s*",
        r"\W",
        r"\w+",
        r"\b",
        r"\B",
        r"\<",
        r"\>",
        "^",
        "$",
        r"\A",
        r"\z",
        "|",
        "?",
        "(?i)",
        "(?s)",
        "(?m)",
        "(?x)",
        "(?u)",
        "(?R)",
        "(?U)",
        "[^r]",
        "[µr]",
        "[^µ]",
        "(µ|é)",
        "[[:^alpha:]]",
        r"\xb5",
        r"\x31",
        r"\x{b5}",
        r"\u00b5",
        r"\n",
        r"\r",
        "\u{fffd}",
    ];
    const TEXT_PARTS: &[&[u8]] = &[
        b"r",
        b"R",
        b"1",
        b"23",
        b" ",
        b"\x0b",
        b"\n",
        b"\r",
        b"\r\n",
        b"\xff",
        b"\xb5",
        b"\xc2",
        "µ".as_bytes(),
        "█".as_bytes(),
        "é".as_bytes(),
        "\u{a0}".as_bytes(),
        "٣".as_bytes(),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_sieve_changes_no_result(
            pattern in vec(select(PATTERN_PARTS), 1..5),
            output in vec(select(TEXT_PARTS), 1..40),
        ) {
            let (pattern, output) = (pattern.concat(), output.concat());
            let Ok(parsed) = pattern.parse::<FigurePattern>() else { return Ok(()) };
            let text = String::from_utf8_lossy(&output);
            let every = text.split(LINE_ENDS).flat_map(|line| parsed.figures(line));
            let expected = every.last().map(|figure| figure.as_str().to_owned());
            prop_assert_eq!(last(&pattern, &output), expected, "{} in {:?}", pattern, text);
        }
    }

    #[test]
    fn the_sieve_passes_only_matching_lines_for_usual_patterns() {
        let text = "step 1 rate 5\r 10%|██  | 3 it/s\nRate: 7.5 ns/day, 3 µs\n12.5\n";
        for (pattern, line) in [
            (r"(?i)rate: +(\S+)", "Rate: 7.5 ns/day, 3 µs"),
            (r"([0-9.]+) (?:µ|u)s", "Rate: 7.5 ns/day, 3 µs"),
            (r"%.*?(\d+) ?it/s$", " 10%|██  | 3 it/s"),
            (r"^\s*(\d+\.\d+)\s*$", "12.5"),
        ] {
            let lines = Sieve::new(pattern).unwrap().lines(text).unwrap();
            assert_eq!(Vec::from_iter(lines.into_iter().map(|line| &text[line])), [line]);
        }
    }

    #[test]
    fn a_figure_is_whole_wherever_a_block_begins() {
        for filler in ["x", "\r", "a line\n"] {
            for overhang in [0, 3, 8, CONTEXT + 3, 2 * CONTEXT + 3] {
                let after = filler.repeat(BLOCK / filler.len());
                let before = filler.repeat(3 * CONTEXT);
                let output = format!("1 ns\n{before}12345 ns{}", &after[..after.len() - overhang]);
                let found = last(r"(\d+) ns", output.as_bytes());
                assert_eq!(found.as_deref(), Some("12345"), "{filler:?} {overhang}");
            }
        }
    }
}
