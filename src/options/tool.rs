//! `--tool RANKS:COMMAND`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::parse::ValueError;

/// A profiler or debugger, and the ranks that it goes in front of.
#[derive(Clone, Debug, PartialEq)]
pub struct RankTool {
    /// Ranks of the whole job; none for all of them.
    ranks: Vec<RangeInclusive<usize>>,
    /// The tool and its arguments. There is at least one word.
    pub words: Vec<String>,
}

impl RankTool {
    /// Whether it goes in front of this rank.
    pub fn is_for(&self, rank: usize) -> bool {
        self.ranks.is_empty() || self.ranks.iter().any(|range| range.contains(&rank))
    }

    /// The highest rank that it names.
    pub fn last_rank(&self) -> Option<usize> {
        self.ranks.iter().map(|range| *range.end()).max()
    }
}

fn rank_range(item: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = item.split_once('-').unwrap_or((item, item));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first <= last).then_some(first..=last)
}

impl FromStr for RankTool {
    type Err = ValueError;

    #[cold]
    fn from_str(text: &str) -> Result<RankTool, ValueError> {
        let (ranks, command) = text.split_once(':').ok_or(ValueError::Tool)?;
        let ranks = if ranks.trim().eq_ignore_ascii_case("all") {
            Vec::new()
        } else {
            ranks.split(',').map(rank_range).collect::<Option<_>>().ok_or(ValueError::Tool)?
        };
        let words = shell_words::split(command).map_err(|_| ValueError::OpenQuote)?;
        if words.is_empty() || command.contains('\0') {
            return Err(ValueError::Tool);
        }
        Ok(RankTool { ranks, words })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_come_before_the_first_colon_and_may_be_large() {
        let tool: RankTool = "0, 70000-70001:nsys -o 'a b:{gpurun:rank}' $HOME;".parse().unwrap();
        assert_eq!(tool.words, ["nsys", "-o", "a b:{gpurun:rank}", "$HOME;"]);
        assert_eq!([0, 1, 70001].map(|rank| tool.is_for(rank)), [true, false, true]);
        assert_eq!(tool.last_rank(), Some(70001));
        assert!("ALL:time".parse::<RankTool>().unwrap().is_for(9));
    }

    #[test]
    fn a_value_without_ranks_or_without_a_command_is_refused() {
        for text in ["gdb", ":gdb", "0:", "0: ", "2-1:gdb", "0,:gdb", "nsys -o {gpurun:rank}"] {
            assert_eq!(text.parse::<RankTool>(), Err(ValueError::Tool), "{text}");
        }
        assert_eq!("0:gdb 'a".parse::<RankTool>(), Err(ValueError::OpenQuote));
    }
}
