//! Versions of the driver and of CUDA.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::sys::read_value;

/// The loaded kernel module's version. It stays text, because its leading zeros matter.
pub fn module_version() -> Option<String> {
    read_value("/proc/driver/nvidia/version")
        .and_then(|banner| in_banner(&banner))
        .or_else(|| in_banner(&read_value("/sys/module/nvidia/version")?))
}

fn in_banner(banner: &str) -> Option<String> {
    let is_version =
        |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    banner.lines().next()?.split_whitespace().find(is_version).map(str::to_owned)
}

/// The 570 of 570.172.08.
pub fn branch(driver: &str) -> Option<u32> {
    driver.split('.').next()?.parse().ok()
}

/// `12.8`, or `12` for any of that series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CudaVersion {
    /// The series.
    pub major: u32,
    /// The release within it.
    pub minor: Option<u32>,
}

impl CudaVersion {
    /// From the driver's form, 12080.
    pub fn from_number(number: u32) -> CudaVersion {
        CudaVersion { major: number / 1000, minor: Some(number % 1000 / 10) }
    }

    /// Whether `other` is this version, as far as this one is specific.
    pub fn admits(self, other: CudaVersion) -> bool {
        self.major == other.major && (self.minor.is_none() || self.minor == other.minor)
    }
}

/// Text that is not a CUDA version.
#[derive(Debug, thiserror::Error)]
#[error("give a CUDA version like 11 or 12.8")]
pub struct CudaVersionError;

impl FromStr for CudaVersion {
    type Err = CudaVersionError;

    fn from_str(text: &str) -> Result<CudaVersion, Self::Err> {
        let mut parts = text.trim().split('.').map(str::parse);
        match (parts.next(), parts.next().transpose()) {
            (Some(Ok(major @ 1..100)), Ok(minor)) => Ok(CudaVersion { major, minor }),
            _ => Err(CudaVersionError),
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.major)?;
        self.minor.map_or(Ok(()), |minor| write!(f, ".{minor}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_module_give_their_version() {
        let closed = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.173.02  Tue Jun 23\nGCC version: 12.2.0";
        let open =
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.142  Release Build";
        assert_eq!(
            [in_banner(closed), in_banner(open)],
            [Some("580.173.02".into()), Some("580.142".into())]
        );
    }
}
