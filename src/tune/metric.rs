//! What runs are compared by: their wall time, or a figure in their output.

use std::io::{self, BufRead, BufReader, Read};

use regex_lite::Regex;

use crate::sys::reason;

/// A longer line is searched in pieces of this many bytes.
const MAX_LINE: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub enum Metric {
    WallTime,
    Highest(Regex),
    Lowest(Regex),
}

impl Metric {
    pub fn higher_is_better(&self) -> bool {
        matches!(self, Metric::Highest(_))
    }

    pub fn pattern(&self) -> Option<&Regex> {
        match self {
            Metric::WallTime => None,
            Metric::Highest(pattern) | Metric::Lowest(pattern) => Some(pattern),
        }
    }
}

/// Why a run's output gives no figure.
#[derive(Debug, thiserror::Error)]
pub enum NoFigure {
    #[error("its output cannot be read ({})", reason(.0))]
    Unreadable(#[from] io::Error),
    #[error("nothing in its output matches {0}")]
    NoMatch(Regex),
    #[error("'{0}' in its output is not a number")]
    NotANumber(String),
}

impl NoFigure {
    pub fn fix(&self) -> Option<&'static str> {
        match self {
            NoFigure::NotANumber(_) => Some("put ( ) around the number in the pattern"),
            NoFigure::Unreadable(_) | NoFigure::NoMatch(_) => None,
        }
    }
}

/// The number in the last match: in its first group, or else in the whole of it.
pub fn last_figure(pattern: &Regex, output: impl Read) -> Result<f64, NoFigure> {
    let (mut output, mut line, mut last) = (BufReader::new(output), Vec::new(), None);
    while output.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        // A progress bar redraws its line after a carriage return.
        for piece in String::from_utf8_lossy(&line).split(['\r', '\n']) {
            last = last_match(pattern, piece).map(str::to_owned).or(last);
        }
        line.clear();
    }
    let text = last.ok_or_else(|| NoFigure::NoMatch(pattern.clone()))?;
    number(&text).ok_or(NoFigure::NotANumber(text))
}

fn last_match<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    let found = pattern.captures_iter(text).last()?;
    let first_group = found.iter().skip(1).flatten().next();
    Some(first_group.or(found.get(0))?.as_str())
}

/// Also Fortran's `1.5D+03`, and `12,345.6`. A decimal comma is refused, since it could be read two ways.
fn number(text: &str) -> Option<f64> {
    let text = text.trim().trim_end_matches(['.', ',']).replace(['d', 'D'], "e");
    let whole = text.split('.').next()?;
    let is_grouped = whole.split(',').skip(1).all(|group| group.len() == 3)
        && !whole.starts_with("0,")
        && !text[whole.len()..].contains(',');
    if !is_grouped {
        return None;
    }
    text.replace(',', "").parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_figure_counts_however_it_is_written() {
        let pattern = Regex::new(r"rate: (\S+)$").unwrap();
        let find = |output: &[u8]| last_figure(&pattern, output).map_err(|error| error.to_string());
        assert_eq!(find(b"rate: 1\r\nrate: 2\rrate: 3.\r\n\xff\ndone"), Ok(3.0));
        assert_eq!(find(b"rate: 1.5D+03"), Ok(1500.0));
        assert_eq!(find(b"rate: 12,345.5"), Ok(12345.5));
        for text in ["NaN", "inf", "1,5", "0,125", "1.000,5", "fast"] {
            assert!(find(format!("rate: {text}").as_bytes()).unwrap_err().contains(text));
        }
        assert!(find(b"").unwrap_err().contains("nothing"));
    }
}
