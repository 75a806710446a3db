//! Repairing a mismatch between the kernel module and the driver's libraries, without root.
//!
//! The libraries must be of the module's exact version. Where a set of that version can be found,
//! links to it go into a private folder, which is put first on the search path. Nothing is
//! downloaded, and the system is never touched.

mod cache;
mod folder;
mod packages;
mod parts;
mod sources;
mod trouble;
mod vendor;

pub use folder::Shim;
pub use trouble::{CudaFile, Repair, Trouble};
pub use vendor::require_nvidia;
