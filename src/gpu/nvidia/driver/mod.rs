//! What is known of the driver without loading a library, and the ways in which it fails.

pub mod devices;
mod error;
mod files;
mod start_failure;
mod version;

pub use error::{CONTROL_FILE, DriverError, MAKE_DEVICE_FILES, REINSTALL, START_CONTAINER};
pub use files::{is_stub, version_of};
pub use start_failure::StartFailure;
pub use version::{CudaVersion, branch, module_version};
