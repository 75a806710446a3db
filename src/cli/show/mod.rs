//! Results as text, JSON and pictures. Nothing here prints: `output` does.
//!
//! Each command has a file with its [`Document`], whose fields are those of its JSON.

pub mod check;
pub mod config;
pub mod doctor;
mod document;
pub mod dry_run;
pub mod farm;
pub mod gres;
pub mod node;
pub mod page;
pub mod picture;
pub mod plan;
pub mod report;
mod report_text;
pub mod shim;
pub mod status;
mod text;
pub mod tune;
pub mod tune_text;

pub use document::{Document, indented_json, json_line};
pub use text::clip;
