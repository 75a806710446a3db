//! Results as text, JSON and pictures. These functions build strings and print nothing.

mod chart;
pub mod gres;
pub mod node;
pub mod page;
pub mod picture;
pub mod plan;
pub mod report;
mod text;
pub mod tune;

pub use text::{columns, known, titles};
