//! Results as text, JSON and pictures. These functions build strings and print nothing.

mod chart;
mod document;
pub mod gres;
pub mod node;
pub mod page;
pub mod picture;
pub mod plan;
pub mod report;
mod report_text;
mod text;
pub mod tune;
pub mod tune_text;

pub use document::{Document, indented_json, json_line};
pub use text::{columns, known, titles};
