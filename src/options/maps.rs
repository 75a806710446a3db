//! The values of the options that name ranks, CPUs and GPUs one by one.

use std::ffi::OsStr;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::parse::{ValueError, text};
use crate::sys::{CpuSet, IdSet};

/// The most ranks that a map may have entries for.
const MAX_MAP_ENTRIES: usize = 4096;

fn non_empty_set(text: &str) -> Option<IdSet> {
    text.parse::<IdSet>().ok().filter(|set| !set.is_empty())
}

fn is_word(text: &str, word: &str) -> bool {
    text.trim().eq_ignore_ascii_case(word)
}

/// `--gpu-ranks`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GpuRanks {
    /// Every rank.
    All,
    /// These local ranks.
    Only(IdSet),
}

impl FromStr for GpuRanks {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<GpuRanks, ValueError> {
        if is_word(text, "all") {
            return Ok(GpuRanks::All);
        }
        non_empty_set(text).map(GpuRanks::Only).ok_or(ValueError::RankList)
    }
}

/// `--reserve-cpus`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reserve {
    /// No CPU.
    None,
    /// The first core of each L3 cache.
    FirstOfL3,
    /// The first core of each socket.
    FirstOfSocket,
    /// These.
    Cpus(CpuSet),
}

impl FromStr for Reserve {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Reserve, ValueError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Reserve::None),
            "first-of-l3" => Ok(Reserve::FirstOfL3),
            "first-of-socket" => Ok(Reserve::FirstOfSocket),
            list => non_empty_set(list).map(Reserve::Cpus).ok_or(ValueError::Reserve),
        }
    }
}

/// `--map-gpu` or `--map-cpu`: a set of GPUs or CPUs for each local rank. No entries is `none`.
/// Every rank's settings hold it, so the entries are shared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<IdSet>", from = "Vec<IdSet>")]
pub struct RankMap(Arc<Vec<IdSet>>);

impl From<Vec<IdSet>> for RankMap {
    fn from(entries: Vec<IdSet>) -> RankMap {
        RankMap(Arc::new(entries))
    }
}

impl From<RankMap> for Vec<IdSet> {
    fn from(map: RankMap) -> Vec<IdSet> {
        map.0.to_vec()
    }
}

impl RankMap {
    /// The entries, by local rank.
    pub fn entries(&self) -> &[IdSet] {
        &self.0
    }

    /// Whether there is a map at all.
    pub fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    /// Reads items that each stand for some entries.
    fn parse(
        value: &OsStr,
        separator: char,
        entries_of: impl Fn(&str) -> Result<Vec<IdSet>, ValueError>,
    ) -> Result<RankMap, ValueError> {
        let (text, mut entries) = (text(value)?, Vec::new());
        if is_word(text, "none") {
            return Ok(RankMap::default());
        }
        for item in text.split(separator) {
            entries.extend(entries_of(item)?);
            if entries.len() > MAX_MAP_ENTRIES {
                return Err(ValueError::LongMap(MAX_MAP_ENTRIES));
            }
        }
        Ok(entries.into())
    }
}

/// Reads `--map-gpu`: `3,2,1,0`, or `0-3` for four ranks, or `0+1,2+3` for two GPUs each.
#[cold]
pub fn gpu_map(value: &OsStr) -> Result<RankMap, ValueError> {
    RankMap::parse(value, ',', |item| {
        let gpus = non_empty_set(&item.replace('+', ",")).ok_or(ValueError::GpuMap)?;
        if gpus.len() <= item.matches('+').count() {
            return Err(ValueError::GpuMap);
        }
        if item.contains('+') {
            return Ok(vec![gpus]);
        }
        Ok(gpus.iter().map(|gpu| IdSet::from_iter([gpu])).collect())
    })
}

/// Reads `--map-cpu`: `0-7:8-15,72`.
#[cold]
pub fn cpu_map(value: &OsStr) -> Result<RankMap, ValueError> {
    RankMap::parse(value, ':', |item| Ok(vec![non_empty_set(item).ok_or(ValueError::CpuMap)?]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(map: Result<RankMap, ValueError>) -> Vec<String> {
        map.unwrap().entries().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn maps_keep_their_order() {
        assert_eq!(entries(gpu_map("3, 0-1,2+0".as_ref())), ["3", "0", "1", "0,2"]);
        assert_eq!(entries(cpu_map("8-15,72:0".as_ref())), ["8-15,72", "0"]);
        assert!(!cpu_map("None".as_ref()).unwrap().is_given());
    }

    #[test]
    fn gaps_and_overlong_maps_are_refused() {
        for text in ["", "0,,1", "0+", "0+0", "3-0", "0:1"] {
            assert_eq!(gpu_map(text.as_ref()), Err(ValueError::GpuMap), "{text}");
        }
        assert_eq!(cpu_map("0-3::4".as_ref()), Err(ValueError::CpuMap));
        assert_eq!(gpu_map("0-4096".as_ref()), Err(ValueError::LongMap(4096)));
    }
}
