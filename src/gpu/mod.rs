//! What is particular to a GPU vendor, one folder for each, and the plain data that they fill in.

pub mod nvidia;
pub mod readings;
pub mod self_test;
