//! Results as text, JSON and pictures. These functions build strings and print nothing.

mod chart;
pub mod gres;
pub mod node;
pub mod page;
pub mod picture;
pub mod plan;
pub mod report;
pub mod tune;

use std::fmt::Display;

/// Lines up cells in columns. A row's last cell may be as long as it likes.
pub fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter(|row| row.len() > column + 1)
            .map(|row| row[column].chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0))
        .map(|column| width(column).unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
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

/// Text for XML or HTML, in content or in an attribute.
pub fn escape(text: &str) -> String {
    quick_xml::escape::escape(text).into_owned()
}

/// Text of at most `most` characters.
pub fn clip(text: &str, most: usize) -> String {
    if text.chars().count() > most {
        text.chars().take(most - 1).chain(['…']).collect()
    } else {
        text.to_owned()
    }
}
