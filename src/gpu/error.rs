//! Why a process has no GPU.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::helper::NoAnswer;
use super::nvidia::DriverError;
use crate::node::Vendor;

/// Why a scan has listed nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ScanError {
    /// NVIDIA's driver is reached through its libraries, which fail in many ways.
    #[error(transparent)]
    Nvidia(#[from] DriverError),
    /// The others' are reached through files.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

/// Trouble with a driver that is a part of Linux.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub struct DeviceError {
    /// Whose driver it is.
    pub vendor: Vendor,
    /// What is wrong.
    pub trouble: DeviceTrouble,
}

/// What can be wrong with such a driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DeviceTrouble {
    /// The kernel has no GPU of this vendor.
    NotLoaded,
    /// It has, and a device cgroup hides them all.
    NoDevice,
    /// It has, and this file is missing.
    NoDeviceFile(String),
    /// The mode of this file keeps the user out.
    NoPermission(String),
    /// The driver did not answer in this time.
    TimedOut(Duration),
    /// Anything else, in a whole sentence.
    Other(String),
}

impl DeviceTrouble {
    /// As the error of a vendor's scan.
    pub fn of(self, vendor: Vendor) -> ScanError {
        ScanError::Device(DeviceError { vendor, trouble: self })
    }
}

impl From<NoAnswer> for DeviceTrouble {
    fn from(error: NoAnswer) -> DeviceTrouble {
        match error {
            NoAnswer::TimedOut(limit) => DeviceTrouble::TimedOut(limit),
            other => DeviceTrouble::Other(other.to_string()),
        }
    }
}

impl fmt::Display for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vendor = self.vendor;
        match &self.trouble {
            DeviceTrouble::NotLoaded => write!(f, "the kernel has no {vendor} GPU to compute on"),
            DeviceTrouble::NoDevice => write!(f, "the {vendor} driver shows this process no GPU"),
            DeviceTrouble::NoDeviceFile(file) => {
                write!(f, "the kernel has {vendor} GPUs, but {file} is missing")
            }
            DeviceTrouble::NoPermission(file) => write!(f, "this user may not open {file}"),
            DeviceTrouble::TimedOut(limit) => {
                write!(f, "the {vendor} driver did not answer in {limit:?} (--driver-timeout)")
            }
            DeviceTrouble::Other(text) => f.write_str(text),
        }
    }
}

impl ScanError {
    /// The vendor whose GPUs were looked for.
    pub fn vendor(&self) -> Vendor {
        match self {
            ScanError::Nvidia(_) => Vendor::Nvidia,
            ScanError::Device(error) => error.vendor,
        }
    }

    /// What is wrong, unless the vendor is NVIDIA.
    pub fn trouble(&self) -> Option<&DeviceTrouble> {
        match self {
            ScanError::Nvidia(_) => None,
            ScanError::Device(error) => Some(&error.trouble),
        }
    }

    /// Whether the driver did not answer in time.
    pub fn is_hang(&self) -> bool {
        matches!(self, ScanError::Nvidia(DriverError::TimedOut(_)))
            || matches!(self.trouble(), Some(DeviceTrouble::TimedOut(_)))
    }
}

/// Why a process sees no GPU at all.
pub struct NoGpu {
    /// The cause and the fix.
    pub message: String,
    /// The cause alone, where a scheduler may know more about it.
    pub suspicion: Option<Suspicion>,
}

/// Trouble that may be the doing of a scheduler or of a broken node, with the driver's words for it.
pub enum Suspicion {
    /// The driver runs, and shows this process nothing.
    NotGranted(String),
    /// The driver does not run.
    DriverDown(String),
}

impl From<&ScanError> for NoGpu {
    fn from(error: &ScanError) -> NoGpu {
        let cause = error.to_string();
        let is_complete = match error {
            ScanError::Nvidia(error) => {
                error.fix().is_some() || matches!(error, DriverError::Other(_))
            }
            ScanError::Device(_) => false,
        };
        let message =
            if is_complete { cause.clone() } else { format!("{cause}; gpurun doctor says more") };
        let suspicion = match (error, error.trouble()) {
            (ScanError::Nvidia(DriverError::NoDevice | DriverError::NoPermission), _)
            | (_, Some(DeviceTrouble::NoDevice)) => Some(Suspicion::NotGranted(cause)),
            (ScanError::Nvidia(DriverError::NotLoaded), _)
            | (_, Some(DeviceTrouble::NotLoaded)) => Some(Suspicion::DriverDown(cause)),
            _ => None,
        };
        NoGpu { message, suspicion }
    }
}
