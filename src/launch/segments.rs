//! One command line for all the components of a job, from which each rank takes its own part.
//!
//! This is for launchers that start one command only. Encoded words never start with a dash, so the
//! marks between the parts cannot be mistaken.

use std::ffi::{OsStr, OsString};

const MARK: &str = "--from-rank=";

/// Joins the encoded words of each component, given with its number of ranks.
pub fn join(components: Vec<(usize, Vec<OsString>)>) -> Vec<OsString> {
    let (mut line, mut first_rank) = (Vec::new(), 0);
    for (ranks, words) in components {
        if first_rank > 0 {
            line.push(format!("{MARK}{first_rank}").into());
        }
        line.extend(words);
        first_rank += ranks;
    }
    line
}

/// The words of the component that `rank` belongs to.
pub fn of_rank(line: &[OsString], rank: usize) -> &[OsString] {
    let first_rank = |word: &OsStr| word.to_str()?.strip_prefix(MARK)?.parse::<usize>().ok();
    let own_mark =
        line.iter().rposition(|word| first_rank(word).is_some_and(|first| first <= rank));
    let from_own = &line[own_mark.map_or(0, |at| at + 1)..];
    from_own.split(|word| first_rank(word).is_some()).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_finds_its_component() {
        let part = |ranks, words: &[&str]| (ranks, words.iter().map(OsString::from).collect());
        let line = join(vec![part(2, &["atm", "x"]), part(1, &["io"]), part(3, &["ocean"])]);
        let programs: Vec<_> =
            (0..6).map(|rank| of_rank(&line, rank).join(" ".as_ref() as &OsStr)).collect();
        assert_eq!(programs, ["atm x", "atm x", "io", "ocean", "ocean", "ocean"]);
    }
}
