//! What `gpurun tune` and `gpurun farm` share. Both start many runs of gpurun itself, each with
//! options and a log of its own.

mod executable;
mod folder;
mod grid;
pub mod log;
mod process;

pub use executable::{FileVersion, OwnExecutable};
pub use folder::{default_folders, new_folder, unusable_folder};
pub use grid::{Axis, Flag, combination, count_combinations};
pub use process::{RunProcess, describe_ending};
