//! The machine that we run on, for anyone who asks: cores from hwloc, GPUs from their driver, and
//! locality and NICs from sysfs.

mod assemble;
mod cores;
mod hwloc;
mod nics;
mod node_view;
mod sysfs;

pub use cores::{SharedCores, read as read_cores};
pub use node_view::{NodeView, Scans};
