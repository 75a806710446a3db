//! Reading the value of an option.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use strum::{EnumMessage, VariantArray};

use super::spec::ChoiceSpec;
use crate::units::{Mib, UnitError, parse_time};

/// A value that an option does not take. The message is the fix.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ValueError {
    #[error("give a whole number from 1 to {most}{alternatives}")]
    Count { most: usize, alternatives: &'static str },
    #[error("give one of {}", .0.join(", "))]
    Choice(Vec<&'static str>),
    #[error(transparent)]
    Unit(#[from] UnitError),
    #[error("give a whole percentage from 0 to 100")]
    Percent,
    #[error("give more than 0")]
    Zero,
    #[error("give the name of a file or folder")]
    EmptyPath,
    #[error("give it as UTF-8 text")]
    NotText,
    #[error("give a file's name, like logs/{{gpurun:rank}}.txt, or use --no-log")]
    LogPattern,
    #[error("give indices or UUIDs, like 0,2-3 or GPU-8932f937, or PCI addresses, or all")]
    GpuList,
    #[error("give a whole number from 0 to {0}, or auto")]
    GpuCount(usize),
    #[error("give local ranks below 8192, like 0,4-5, or all")]
    RankList,
    #[error("give CPUs like 0,64-65, or first-of-l3, first-of-socket or none")]
    Reserve,
    #[error("give each local rank's GPU, like 3,2,1,0, or 0+1,2+3 for two each, or none")]
    GpuMap,
    #[error("give each local rank's CPUs with colons between ranks, like 0-7:8-15, or none")]
    CpuMap,
    #[error("give entries for at most {0} ranks")]
    LongMap(usize),
    #[error("give one variable's name, like GMX_GPU_ID")]
    VariableName,
    #[error("give a variable's name, = and its value, like BATCH=32")]
    Assignment,
    #[error("{{gpurun:device}} is the rank's GPU; choose another name")]
    ReservedName,
    #[error("give ranks or all, a colon and a command, like '0,4-5:strace -f'")]
    Tool,
    #[error("close the quotes in the command")]
    OpenQuote,
}

/// Reads a count from 1 to `most`. `alternatives` tells of the option's other values, as in ", or auto".
pub fn count_or(text: &str, most: usize, alternatives: &'static str) -> Result<usize, ValueError> {
    let count = text.trim().parse().ok().filter(|count| (1..=most).contains(count));
    count.ok_or(ValueError::Count { most, alternatives })
}

pub fn text(value: &OsStr) -> Result<&str, ValueError> {
    value.to_str().ok_or(ValueError::NotText)
}

/// The value of a switch that is given.
pub fn on(_: &OsStr) -> Result<bool, ValueError> {
    Ok(true)
}

pub fn verbatim(value: &OsStr) -> Result<OsString, ValueError> {
    Ok(value.to_owned())
}

pub fn path(value: &OsStr) -> Result<PathBuf, ValueError> {
    if value.is_empty() { Err(ValueError::EmptyPath) } else { Ok(value.into()) }
}

pub fn log_pattern(value: &OsStr) -> Result<PathBuf, ValueError> {
    if value.is_empty() || value == "-" { Err(ValueError::LogPattern) } else { Ok(value.into()) }
}

pub fn count<const MOST: usize>(value: &OsStr) -> Result<usize, ValueError> {
    count_or(text(value)?, MOST, "")
}

pub fn percent(value: &OsStr) -> Result<u32, ValueError> {
    let number = text(value)?.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|percent| *percent <= 100).ok_or(ValueError::Percent)
}

pub fn time(value: &OsStr) -> Result<Duration, ValueError> {
    Ok(parse_time(text(value)?)?)
}

pub fn size_above_zero(value: &OsStr) -> Result<Mib, ValueError> {
    let size: Mib = parsed(value)?;
    if size.0 == 0 { Err(ValueError::Zero) } else { Ok(size) }
}

/// Reads any type that can read itself.
pub fn parsed<T: FromStr<Err: Into<ValueError>>>(value: &OsStr) -> Result<T, ValueError> {
    text(value)?.parse().map_err(Into::into)
}

/// An enum whose variants are the values of an option. Their comments are the help.
pub trait Choice: Copy + VariantArray + EnumMessage + Into<&'static str> {}

impl<T: Copy + VariantArray + EnumMessage + Into<&'static str>> Choice for T {}

/// Reads one of those, in any spelling and either case.
pub fn choice<T: Choice>(value: &OsStr) -> Result<T, ValueError> {
    let is_it = |variant: &T| {
        variant.get_serializations().iter().any(|spelling| value.eq_ignore_ascii_case(spelling))
    };
    let names = || T::VARIANTS.iter().map(|&variant| variant.into()).collect();
    T::VARIANTS.iter().copied().find(is_it).ok_or_else(|| ValueError::Choice(names()))
}

/// Lists them.
pub fn choices<T: Choice>() -> Vec<ChoiceSpec> {
    let describe = |&variant: &T| ChoiceSpec {
        name: variant.into(),
        spellings: variant.get_serializations(),
        help: variant.get_documentation().unwrap_or_default(),
    };
    T::VARIANTS.iter().map(describe).collect()
}
