//! `gpurun farm`: run many tasks over the GPUs, and keep a record of them.
//!
//! Each task is an ordinary gpurun job that waits its turn. The farm asks its nodes what they have
//! (`nodes.rs`), works out how many tasks fit (`slots.rs`), and keeps that many going
//! (`dispatch.rs`). Each slot has a process of its own (`keeper.rs`), which runs a task, ends it
//! and writes its result to the record (`attempt.rs`), even if the farm is killed.

pub mod advice;
mod attempt;
mod dispatch;
mod folder;
mod history;
pub mod keeper;
mod node_health;
pub mod nodes;
mod options;
mod record;
mod shell_line;
mod slots;
mod task_file;
mod tasks;

pub use dispatch::{FailedTask, Farm, FarmEvent, FarmTally, count_waiting};
pub use folder::FarmFolder;
pub use history::History;
pub use nodes::FarmNodes;
pub use options::TaskOptions;
pub use slots::Slot;
pub use tasks::{FarmTask, TaskList};
