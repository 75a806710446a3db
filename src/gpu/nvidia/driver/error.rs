//! Why the driver could not be asked, and what to do about it.

use std::time::Duration;

use super::StartFailure;
use crate::gpu::helper::NoAnswer;
use crate::gpu::nvidia::nvml;

/// The device file through which the libraries reach the kernel module.
pub const CONTROL_FILE: &str = "/dev/nvidiactl";
/// The fix for a container that was given no driver.
pub const START_CONTAINER: &str =
    "in a container, start it with GPU support (docker run --gpus all, apptainer exec --nv)";
/// The fix for a library that is damaged.
pub const REINSTALL: &str = "ask an administrator to install the driver's packages again";
/// The fix for [`DriverError::NoDeviceFile`].
pub const MAKE_DEVICE_FILES: &str = "in a container, start it with GPU support (docker run --gpus all, apptainer exec --nv), and elsewhere run nvidia-modprobe -u -c 0";

/// Why the driver could not be asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum DriverError {
    /// The library is not installed.
    #[error("{0} cannot be loaded{meaning}", meaning = meaning_of_lack(.0))]
    NoLibrary(String),
    /// The library in this file would crash the process that loads it.
    #[error("the file {0} is cut short; {REINSTALL}")]
    Truncated(String),
    /// The kernel module is not loaded.
    #[error("the NVIDIA kernel module is not loaded")]
    NotLoaded,
    /// Kernel module and libraries differ in version.
    #[error("the NVIDIA libraries do not match the loaded kernel module")]
    Mismatch,
    /// They differ, and there is no repair.
    #[error("{trouble}; {cause}; {fix}")]
    Unrepaired {
        /// The versions and the file.
        trouble: String,
        /// Why there is no repair.
        #[serde(default)]
        cause: String,
        /// What to do.
        #[serde(rename = "cure")]
        fix: String,
    },
    /// The kernel module of this version is loaded, and cannot be reached.
    #[error(
        "the NVIDIA kernel module {0} is loaded, but {CONTROL_FILE} is missing; {MAKE_DEVICE_FILES}"
    )]
    NoDeviceFile(String),
    /// The toolkit's link stub was loaded in place of the driver.
    #[error("the toolkit's stub libcuda was loaded in place of the driver's")]
    Stub,
    /// The device files may not be opened.
    #[error("this user may not open /dev/nvidia*")]
    NoPermission,
    /// The driver works and has no GPU to show.
    #[error("the NVIDIA driver shows no GPU")]
    NoDevice,
    /// CUDA or NVML gave another error at its start.
    #[error("{0}; {fix}", fix = .0.diagnosis().fix)]
    Start(StartFailure),
    /// The driver did not answer.
    #[error("the NVIDIA driver did not answer in {0:?} (--driver-timeout)")]
    TimedOut(Duration),
    /// The library ended the helper process, with this status.
    #[error("the NVIDIA driver crashed the process that used it ({0})")]
    Crashed(String),
    /// Anything else, in the driver's words.
    #[error("{0}")]
    Other(String),
}

fn meaning_of_lack(library: &str) -> &'static str {
    if library == nvml::LIBRARY { ", so this machine has no NVIDIA driver" } else { "" }
}

impl From<NoAnswer> for DriverError {
    fn from(error: NoAnswer) -> DriverError {
        match error {
            NoAnswer::NotAsked(cause) => DriverError::Other(cause),
            NoAnswer::TimedOut(limit) => DriverError::TimedOut(limit),
            NoAnswer::Crashed(status) => DriverError::Crashed(status),
        }
    }
}

impl DriverError {
    /// The message without its fix.
    pub fn cause(&self) -> String {
        match self {
            DriverError::Unrepaired { trouble, cause, .. } => format!("{trouble}; {cause}"),
            DriverError::NoDeviceFile(version) => {
                format!("the NVIDIA kernel module {version} is loaded")
            }
            DriverError::Truncated(file) => format!("the file {file} is cut short"),
            DriverError::Start(failure) => failure.to_string(),
            other => other.to_string(),
        }
    }

    /// What to do, where the message says so.
    pub fn fix(&self) -> Option<&str> {
        match self {
            DriverError::Unrepaired { fix, .. } => Some(fix),
            DriverError::NoDeviceFile(_) => Some(MAKE_DEVICE_FILES),
            DriverError::Truncated(_) => Some(REINSTALL),
            DriverError::Start(failure) => Some(failure.diagnosis().fix),
            _ => None,
        }
    }

    /// Whether this is the library's own verdict, which any program would get too.
    pub fn is_certain(&self) -> bool {
        !matches!(self, DriverError::TimedOut(_) | DriverError::Other(_))
    }
}
