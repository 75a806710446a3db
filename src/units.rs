//! Sizes, times and counts as people write and read them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// An amount of memory in mebibytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mib(pub u64);

impl Mib {
    /// The largest size accepted, 1 PiB.
    pub const MAX: Mib = Mib(1 << 30);

    /// Rounds down to whole mebibytes.
    pub fn from_bytes(bytes: u64) -> Mib {
        Mib(bytes >> 20)
    }

    /// Text that parses back to exactly this size.
    pub fn exact(self) -> String {
        match self.0 {
            mib if mib > 0 && mib.is_multiple_of(1024) => format!("{}G", mib / 1024),
            mib => format!("{mib}M"),
        }
    }
}

/// A size or a time that could not be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    /// Not a size.
    #[error("'{0}' is not a size; write it like 500M, 11G or 1.5GiB, up to 1024T")]
    Size(String),
    /// Not a time.
    #[error("'{0}' is not a time; write it like 500ms, 30s, 10m, 2h or 1:30:00, up to 365d")]
    Time(String),
}

fn number_and_unit(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(end.unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

impl FromStr for Mib {
    type Err = UnitError;

    /// Units are binary, as in Slurm. One is required: a bare `11` could be meant as either.
    fn from_str(text: &str) -> Result<Mib, UnitError> {
        let error = || UnitError::Size(text.into());
        let (number, unit) = number_and_unit(text).ok_or_else(error)?;
        let scale = match unit.as_str() {
            "k" | "kb" | "kib" => 1.0 / 1024.0,
            "m" | "mb" | "mib" => 1.0,
            "g" | "gb" | "gib" => 1024.0,
            "t" | "tb" | "tib" => 1024.0 * 1024.0,
            "" if number == 0.0 => 0.0,
            _ => return Err(error()),
        };
        Some(Mib((number * scale).ceil() as u64)).filter(|size| *size <= Mib::MAX).ok_or_else(error)
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded down, so that "needs 10 GiB, has 10 GiB" cannot be printed for 9.97.
        let tenths = self.0.saturating_mul(10) / 1024;
        match (tenths / 10, tenths % 10) {
            (0, _) => write!(f, "{} MiB", self.0),
            (whole, 0) => write!(f, "{whole} GiB"),
            (whole, tenth) => write!(f, "{whole}.{tenth} GiB"),
        }
    }
}

/// Reads `30` (seconds), `500ms`, `10m`, `2h`, `1d`, `MM:SS` or `HH:MM:SS`.
pub fn parse_time(text: &str) -> Result<Duration, UnitError> {
    let with_unit = || {
        let (number, unit) = number_and_unit(text)?;
        let scale = match unit.as_str() {
            "ms" => 0.001,
            "" | "s" | "sec" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            "d" => 86400.0,
            _ => return None,
        };
        Some(number * scale)
    };
    let clock = || {
        let mut parts = text.trim().splitn(3, ':');
        parts.try_fold(0.0, |sum, part| Some(sum * 60.0 + f64::from(part.parse::<u32>().ok()?)))
    };
    with_unit()
        .or_else(clock)
        .filter(|&seconds| seconds <= 365.0 * 86400.0)
        .map(Duration::from_secs_f64)
        .ok_or_else(|| UnitError::Time(text.into()))
}

/// Reads a count from 1 to `most`. The error is the cure.
pub fn parse_count(text: &str, most: usize) -> Result<usize, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=most).contains(count));
    count.ok_or_else(|| format!("give a whole number from 1 to {most}"))
}

/// `1 rank`, `2 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A length of time in the two largest units that it needs: `4.2 s`, `2 min 20 s`, `3 h 5 min`.
pub fn elapsed(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 59.95 => format!("{seconds:.1} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// A share as `3%`, or as `0.6%` where that is little but not nothing.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from((0.0005..0.0095).contains(&share)), share * 100.0)
}

/// The mean of some values, if there are any.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        values.into_iter().fold((0.0, 0u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary() {
        for (text, mib) in [("500M", 500), ("11G", 11264), ("1.5GiB", 1536), (" 2 gb ", 2048)] {
            assert_eq!(text.parse(), Ok(Mib(mib)));
            assert_eq!(Mib(mib).exact().parse(), Ok(Mib(mib)));
        }
        for text in ["", "11", "-1G", "1,5G", "1e3G", "G", "9999999T"] {
            assert_eq!(text.parse::<Mib>(), Err(UnitError::Size(text.into())));
        }
    }

    #[test]
    fn a_size_is_never_shown_larger_than_it_is() {
        assert_eq!(Mib(10239).to_string(), "9.9 GiB");
        assert_eq!(Mib(27648).to_string(), "27 GiB");
        assert_eq!(Mib(512).to_string(), "512 MiB");
    }

    #[test]
    fn times() {
        for (text, ms) in [("30", 30_000), ("500ms", 500), ("2m", 120_000), ("1:00:30", 3_630_000)]
        {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(ms)));
        }
        for text in ["", "soon", "-1", "1:2:3:4", "400d"] {
            assert_eq!(parse_time(text), Err(UnitError::Time(text.into())));
        }
    }
}
