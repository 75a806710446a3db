//! Sets of small numbers in Linux's list form, `0-3,8`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};
use smallvec::SmallVec;

/// The number of CPUs a node may have; CPU numbers are below it.
pub const MAX_CPUS: u32 = 8192;

/// A set of numbers, kept as sorted ranges that do not touch.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct IdSet(Ranges);

/// Most sets are one run of cores and that of their second threads, which then need no allocation.
type Ranges = SmallVec<[(u32, u32); 2]>;

/// A set of kernel CPU numbers.
pub type CpuSet = IdSet;

/// Text that is not a list of CPUs.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdSetError {
    /// Not in list form.
    #[error("'{0}' is not a list like 0-19,40-59")]
    Malformed(String),
    /// Past [`MAX_CPUS`].
    #[error("'{0}' goes past the limit of {MAX_CPUS} CPUs")]
    TooLarge(String),
}

impl IdSet {
    fn from_ranges(mut ranges: Ranges) -> IdSet {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        ranges.shrink_to_fit();
        IdSet(ranges)
    }

    /// The set bits of a kernel mask, least significant word first.
    pub fn from_words(words: &[libc::c_ulong]) -> IdSet {
        let bits = libc::c_ulong::BITS;
        let nonzero = (0u32..).zip(words).filter(|(_, word)| **word != 0);
        nonzero
            .flat_map(|(i, word)| {
                (0..bits).filter(move |b| word >> b & 1 == 1).map(move |b| i * bits + b)
            })
            .collect()
    }

    /// Everything that is in any of `sets`.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a IdSet>) -> IdSet {
        IdSet::from_ranges(sets.into_iter().flat_map(|set| set.0.iter().copied()).collect())
    }

    /// The members that `other` has too.
    pub fn intersection(&self, other: &IdSet) -> IdSet {
        self.iter().filter(|&id| other.contains(id)).collect()
    }

    /// The members in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.ranges().flatten()
    }

    /// The runs of consecutive members.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u32>> + Clone + '_ {
        self.0.iter().map(|&(low, high)| low..=high)
    }

    /// The lowest member.
    pub fn first(&self) -> Option<u32> {
        self.0.first().map(|range| range.0)
    }

    /// The number of members.
    pub fn len(&self) -> usize {
        self.0.iter().map(|(low, high)| (high - low) as usize + 1).sum()
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first range that reaches `id` or lies beyond it.
    fn range_from(&self, id: u32) -> Option<&(u32, u32)> {
        self.0.get(self.0.partition_point(|range| range.1 < id))
    }

    /// Whether `id` is a member.
    pub fn contains(&self, id: u32) -> bool {
        self.range_from(id).is_some_and(|range| range.0 <= id)
    }

    /// Whether the sets have a member in common.
    pub fn intersects(&self, other: &IdSet) -> bool {
        self.0.iter().any(|&(low, high)| other.range_from(low).is_some_and(|r| r.0 <= high))
    }

    /// Whether `other` has every member.
    pub fn is_subset(&self, other: &IdSet) -> bool {
        let covered = |low, high| other.range_from(low).is_some_and(|r| r.0 <= low && high <= r.1);
        self.0.iter().all(|&(low, high)| covered(low, high))
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ids: I) -> IdSet {
        IdSet::from_ranges(ids.into_iter().map(|id| (id, id)).collect())
    }
}

impl FromIterator<usize> for IdSet {
    fn from_iter<I: IntoIterator<Item = usize>>(ids: I) -> IdSet {
        ids.into_iter().map(|id| id as u32).collect()
    }
}

impl FromStr for IdSet {
    type Err = IdSetError;

    fn from_str(text: &str) -> Result<IdSet, IdSetError> {
        let malformed = || IdSetError::Malformed(text.into());
        let number = |digits: &str| {
            let digits = digits.trim();
            if digits.is_empty() || !digits.bytes().all(|b| b.is_ascii_digit()) {
                return Err(malformed());
            }
            let id = digits.parse().ok().filter(|&id| id < MAX_CPUS);
            id.ok_or_else(|| IdSetError::TooLarge(text.into()))
        };
        let range = |item: &str| {
            let (low, high) = item.split_once(['-', '\u{2013}']).unwrap_or((item, item));
            Some((number(low)?, number(high)?))
                .filter(|(low, high)| low <= high)
                .ok_or_else(malformed)
        };
        if text.trim().is_empty() {
            return Ok(IdSet::default());
        }
        text.split(',').map(range).collect::<Result<_, _>>().map(IdSet::from_ranges)
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (i, &(low, high)) in self.0.iter().enumerate() {
            write!(f, "{}{low}", if i == 0 { "" } else { "," })?;
            if high > low {
                write!(f, "-{high}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl Serialize for IdSet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl From<IdSet> for String {
    fn from(set: IdSet) -> String {
        set.to_string()
    }
}

impl TryFrom<String> for IdSet {
    type Error = IdSetError;

    fn try_from(text: String) -> Result<IdSet, IdSetError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> IdSet {
        text.parse().unwrap()
    }

    #[test]
    fn lists_are_normalised() {
        assert_eq!(set("8, 0-2,3 ,2,1-1").to_string(), "0-3,8");
        assert_eq!(IdSet::from_words(&[0b1101, 1]).to_string(), "0,2-3,64");
    }

    #[test]
    fn bad_lists_are_named() {
        for text in ["3-1", "1,,2", "a", "1-", "-1", "1 2"] {
            assert_eq!(text.parse::<IdSet>(), Err(IdSetError::Malformed(text.into())));
        }
        assert_eq!("0-8192".parse::<IdSet>(), Err(IdSetError::TooLarge("0-8192".into())));
    }

    #[test]
    fn relations() {
        assert!(set("2-3,9").is_subset(&set("0-4,8-9")));
        assert!(!set("4-8").is_subset(&set("0-4,8-9")));
        assert!(set("5-8").intersects(&set("0-4,8-9")));
        assert!(!set("5-7,10").intersects(&set("0-4,8-9")));
        assert_eq!(set("3-8").intersection(&set("0-4,8-9")), set("3-4,8"));
    }
}
