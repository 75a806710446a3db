//! The libraries that drive a network adapter, and the variables by which they choose one.

mod lists;
mod settings;

pub use settings::NetworkSettings;
