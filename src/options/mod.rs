//! The options.

mod launch;
mod placement;
mod values;
pub mod variables;

pub use launch::{COUNTS, Count, LaunchOptions, LauncherChoice};
pub use placement::{DriverSettings, Settings};
pub use values::{
    BindChoice, Expose, GpuList, IdForm, Membind, MpiChoice, MpsChoice, OmpThreads, ShimChoice,
    ThreadShare,
};
