//! What is particular to a GPU vendor, one folder for each.

pub mod nvidia;
