//! What all tables share: their layout, and how a value is written in a cell.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::Display;

use crate::sys::IdSet;

/// Lines up cells in columns. A row's last cell may be as long as it likes.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let padded = rows.iter().filter(|row| row.len() > column + 1);
        padded.map(|row| visible_width(&row[column])).max().unwrap_or(0)
    };
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..column_count).map(width).collect();
    let line = |row: &Vec<String>| {
        let pad = |(cell, width): (&String, &usize)| {
            format!("{cell}{}  ", " ".repeat(width.saturating_sub(visible_width(cell))))
        };
        let cells: String = row.iter().zip(&widths).map(pad).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// A value, or the mark for one that is unknown.
pub fn known(value: Option<impl Display>) -> String {
    value.map_or("N/A".into(), |value| value.to_string())
}

/// A row of titles.
pub fn titles<const N: usize>(titles: [&str; N]) -> Vec<String> {
    titles.map(str::to_owned).to_vec()
}

/// Each character, and whether it shows. Those of the codes that set colours do not.
fn shown(text: &str) -> impl Iterator<Item = (char, bool)> {
    text.chars().scan(false, |is_in_code, character| {
        let shows = !*is_in_code && character != '\x1b';
        *is_in_code = !shows && character != 'm';
        Some((character, shows))
    })
}

/// How many characters of a text show.
pub fn visible_width(text: &str) -> usize {
    shown(text).filter(|(_, shows)| *shows).count()
}

/// Text of which at most `most` characters show. All its colour codes stay.
pub fn clip(text: &str, most: usize) -> String {
    if visible_width(text) <= most {
        return text.to_owned();
    }
    let (mut clipped, mut width) = (String::new(), 0);
    for (character, shows) in shown(text) {
        width += usize::from(shows);
        if !shows || width < most {
            clipped.push(character);
        } else if width == most {
            clipped.push('…');
        }
    }
    clipped
}

/// A text in lines of at most `width` characters, as far as its words allow.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if visible_width(line) + 1 + visible_width(word) <= width => {
                *line += &format!(" {word}");
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// A set in list form, with evenly spaced members cut to `0,2,...,38`.
pub fn brief(set: &IdSet) -> String {
    let members: Vec<u32> = set.iter().collect();
    let has_steps_of = |step| members.windows(2).all(|pair| pair[1] - pair[0] == step);
    match members[..] {
        [] => "N/A".into(),
        [first, second, _, _, _, .., last]
            if second > first + 1 && has_steps_of(second - first) =>
        {
            format!("{first},{second},...,{last}")
        }
        _ => set.to_string(),
    }
}

/// The words of a command for JSON, which can hold only UTF-8.
pub fn lossy(words: &[OsString]) -> Vec<Cow<'_, str>> {
    words.iter().map(|word| word.to_string_lossy()).collect()
}
