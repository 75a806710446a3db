//! Node files in XML: hwloc's, and NCCL's. They share the parser and the kinds of PCI device.

mod cores;
mod devices;
mod fabric;
pub mod hwloc;
pub mod nccl;
mod nics;
mod parts;
mod pci;
mod tree;
