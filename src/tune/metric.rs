//! What runs are compared by: their wall time, or a figure in their output.

use std::io::{self, Read, Seek};

use super::pattern::FigurePattern;
use crate::sys::reason;

#[derive(Clone, Debug)]
pub enum Metric {
    WallTime,
    Highest(FigurePattern),
    Lowest(FigurePattern),
}

impl Metric {
    pub fn higher_is_better(&self) -> bool {
        matches!(self, Metric::Highest(_))
    }

    pub fn pattern(&self) -> Option<&FigurePattern> {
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
    NoMatch(FigurePattern),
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
pub fn last_figure(pattern: &FigurePattern, output: impl Read + Seek) -> Result<f64, NoFigure> {
    let text = pattern.last_in(output)?.ok_or_else(|| NoFigure::NoMatch(pattern.clone()))?;
    number(&text).ok_or(NoFigure::NotANumber(text))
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
        let pattern = r"rate: (\S+)$".parse().unwrap();
        let find = |output: &[u8]| {
            last_figure(&pattern, io::Cursor::new(output)).map_err(|error| error.to_string())
        };
        assert_eq!(find(b"rate: 1\r\nrate: 2\rrate: 3.\r\n\xff\ndone"), Ok(3.0));
        assert_eq!(find(b"rate: 1.5D+03"), Ok(1500.0));
        assert_eq!(find(b"rate: 12,345.5"), Ok(12345.5));
        for text in ["NaN", "inf", "1,5", "0,125", "1.000,5", "fast"] {
            assert!(find(format!("rate: {text}").as_bytes()).unwrap_err().contains(text));
        }
        assert!(find(b"").unwrap_err().contains("nothing"));
    }
}
