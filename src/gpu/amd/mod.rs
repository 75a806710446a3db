//! All that is particular to AMD. Everything but the self-test comes from the kernel's driver,
//! through `/sys` and one ioctl, so a node needs no ROCm for gpurun's sake.
//!
//! | Module | Its job |
//! |---|---|
//! | `stack` | Offer the rest as every vendor does |
//! | `kfd` | Read the kernel's list of compute devices |
//! | `load` | Read a GPU's memory, load and processes |
//! | `scan` | List the GPUs that a process can open |
//! | `mask` | Read the stacked masks as the runtime does |
//! | `repair` | Find what was meant by masks that it would misread |
//! | `exposure` | Write them |
//! | `monitor` | Watch GPUs, for a report or a job that waits |
//! | `hip`, `self_test` | Call HIP, and run a kernel through it |
//! | `diagnosis` | Say why HIP does not work |

mod diagnosis;
mod exposure;
mod hip;
mod kfd;
mod load;
mod mask;
mod monitor;
mod repair;
mod scan;
mod self_test;
mod stack;

pub use stack::AmdStack;
