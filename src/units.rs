//! Sizes, times and counts as people write and read them.

use std::fmt::{self, Write};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::IdSet;

/// An amount of memory in mebibytes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Mib(pub u64);

impl Mib {
    /// The largest size accepted, 1 PiB.
    pub const MAX: Mib = Mib(1 << 30);

    /// Rounds down to whole mebibytes.
    pub fn from_bytes(bytes: u64) -> Mib {
        Mib(bytes >> 20)
    }

    /// The sum of some sizes; `None` if there are none.
    pub fn sum(sizes: impl IntoIterator<Item = Mib>) -> Option<Mib> {
        sizes.into_iter().map(|size| size.0).reduce(u64::saturating_add).map(Mib)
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
    #[error("'{0}' is not a size; write it with a unit, like 500M, 11G or 1.5GiB, up to 1024T")]
    Size(String),
    /// Not a time.
    #[error(
        "'{0}' is not a time; write it like 500ms, 30s, 10m, 1h30m, 1:30:00 or 1-00:00:00, up to 365d"
    )]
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
            "k" | "kb" | "ki" | "kib" => 1.0 / 1024.0,
            "m" | "mb" | "mi" | "mib" => 1.0,
            "g" | "gb" | "gi" | "gib" => 1024.0,
            "t" | "tb" | "ti" | "tib" => 1024.0 * 1024.0,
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

/// Reads `30` (seconds), `500ms`, `10m`, `1h30m`, `MM:SS`, `HH:MM:SS`, or Slurm's `D-HH[:MM[:SS]]`.
pub fn parse_time(text: &str) -> Result<Duration, UnitError> {
    let plain = text.trim().to_ascii_lowercase();
    let bare = number_and_unit(&plain).filter(|(_, unit)| unit.is_empty());
    bare.map(|(seconds, _)| seconds)
        .or_else(|| seconds_with_units(&plain))
        .or_else(|| seconds_on_clock(&plain))
        .filter(|&seconds| seconds <= 365.0 * DAY)
        .map(Duration::from_secs_f64)
        .ok_or_else(|| UnitError::Time(text.into()))
}

const DAY: f64 = 86400.0;

/// Each number needs its unit, since the 30 of `1h30` could be minutes or seconds.
fn seconds_with_units(text: &str) -> Option<f64> {
    let (mut rest, mut seconds) = (text, 0.0);
    loop {
        let (number, after) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let (number, _) = number_and_unit(number).filter(|(_, extra)| extra.is_empty())?;
        seconds += number * seconds_in(unit)?;
        if after.is_empty() {
            return Some(seconds);
        }
        rest = after;
    }
}

fn seconds_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ms" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
        "d" | "day" | "days" => DAY,
        _ => return None,
    })
}

fn seconds_on_clock(text: &str) -> Option<f64> {
    let number = |part: &str| part.parse::<u32>().ok().map(f64::from);
    let Some((days, clock)) = text.split_once('-') else {
        return text.splitn(3, ':').try_fold(0.0, |sum, part| Some(sum * 60.0 + number(part)?));
    };
    let mut parts = clock.splitn(3, ':').zip([3600.0, 60.0, 1.0]);
    parts.try_fold(number(days)? * DAY, |sum, (part, scale)| Some(sum + number(part)? * scale))
}

/// `1 rank`, `2 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `1st`, `2nd`, `11th`, `23rd`.
pub fn ordinal(number: usize) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}

/// Numbered things by name: `GPU 3`, `GPUs 0-7`.
pub fn listed(noun: &str, numbers: &IdSet) -> String {
    format!("{noun}{} {numbers}", if numbers.len() == 1 { "" } else { "s" })
}

/// `0,2,5`.
pub fn with_commas<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut text = String::new();
    for (i, item) in items.into_iter().enumerate() {
        if i > 0 {
            text.push(',');
        }
        let _ = write!(text, "{item}");
    }
    text
}

/// A length of time in the two largest units that it needs: `4.2 s`, `2 min 20 s`, `3 h 5 min`.
pub fn elapsed(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 59.95 => format!("{seconds:.1} s"),
        whole @ ..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// A time limit as a person would say it: `500 ms`, `90 s`, `10 min`, `1 h 30 min`, `24 h`.
pub fn rough_time(time: Duration) -> String {
    let seconds = (time + Duration::from_millis(500)).as_secs();
    let minutes = (seconds + 30) / 60;
    match (minutes / 60, minutes % 60) {
        _ if time < Duration::from_millis(950) => format!("{} ms", time.as_millis()),
        _ if seconds < 120 => format!("{seconds} s"),
        (0, minutes) => format!("{minutes} min"),
        (hours @ 48.., 0) if hours % 24 == 0 => format!("{} days", hours / 24),
        (hours, 0) => format!("{hours} h"),
        (hours, minutes) => format!("{hours} h {minutes} min"),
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
        for (text, mib) in
            [("500M", 500), ("11G", 11264), ("1.5GiB", 1536), (" 2 gb ", 2048), ("10Gi", 10240)]
        {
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
    fn time_limits_are_shown_in_a_unit_that_suits_them() {
        let shown = [500, 1999, 90_000, 599_990, 5_400_000, 86_399_990]
            .map(|ms| rough_time(Duration::from_millis(ms)));
        assert_eq!(shown, ["500 ms", "2 s", "90 s", "10 min", "1 h 30 min", "24 h"]);
    }

    #[test]
    fn times() {
        for (text, ms) in [
            ("30", 30_000),
            ("500ms", 500),
            ("2m", 120_000),
            ("1:00:30", 3_630_000),
            ("1h30m", 5_400_000),
            ("1 Min 1.5s", 61_500),
            ("2hours", 7_200_000),
            ("1-00:00:00", 86_400_000),
            ("1-2", 93_600_000),
            ("0-1:01", 3_660_000),
        ] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(ms)));
        }
        for text in
            ["", "soon", "-1", "1:2:3:4", "400d", "1h30", "1h-2m", "1-", "1-2-3", "1-0:0:0:0"]
        {
            assert_eq!(parse_time(text), Err(UnitError::Time(text.into())));
        }
    }
}
