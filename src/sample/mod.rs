//! The sampler, which records what a node's GPUs and ranks do: as a sidecar through a whole run, or
//! for a while in a job that is already running.
//!
//! It judges nothing; `report` does. Each of its activities has a [`pace::Pace`], so its share of a
//! core is the same for 4 ranks as for 400, and every figure is a [`Series`] of fixed size.

mod counter;
mod exits;
mod family;
mod file;
mod gpus;
mod loader;
mod names;
mod pace;
mod polling;
mod ranks;
mod recording;
mod sampler;
mod series;
mod sidecar;
mod summary;
pub mod watch;

pub use gpus::blank_gpus;
pub use names::{NODES, default_folder, default_folders, parse_name};
pub use recording::{
    FORMAT, GpuRecord, GpuUser, JobRecord, LoaderRecord, OtherOwner, Owner, ProgramExit, RankGpus,
    RankRecord, Recording, SamplerRecord, ThreadRecord,
};
pub use series::Series;
pub use sidecar::{SAMPLER, SamplerTask, record, save_interval};
