//! The libraries that drive a network adapter, and the variables by which they choose one.

mod cray;
mod libfabric;
mod lists;
mod program;
mod rank;
mod settings;
mod verbs;

pub use cray::{cray_variables, fails_numa_policy};
pub use libfabric::libfabric_variable;
pub use program::NetworkUse;
pub use rank::{LeftAlone, NicRank, NicVariable};
pub use settings::NetworkSettings;
pub use verbs::{nccl_variable, ucx_variable};
