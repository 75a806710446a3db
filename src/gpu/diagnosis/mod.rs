//! The doctor's findings that all vendors share. Each vendor's folder has the rest.

mod devices;
mod machine;
mod permissions;
pub mod program;
pub mod python;

pub use devices::{
    DeviceAdvice, examine_devices, health, mask_finding, misread_mask, runtime_finding,
};
pub use machine::Machine;
pub use permissions::denied_file;
pub use program::ProgramFiles;
pub use python::FrameworkBuild;
