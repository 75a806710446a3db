//! All that is particular to Intel. A GPU is a card, or one tile of a card that has several.
//!
//! | Module | Its job |
//! |---|---|
//! | `stack` | Offer the rest as every vendor does |
//! | `cards` | Read the cards and their tiles from `/sys` |
//! | `sysman` | Read free memory and load, where Level Zero is installed |
//! | `scan` | List the GPUs that a process can open |
//! | `mask` | Read `ZE_AFFINITY_MASK` as the driver does |
//! | `exposure` | Write it |
//! | `monitor` | Watch GPUs, for a report |
//! | `level_zero`, `self_test` | Call Level Zero, and run a kernel through it |
//! | `diagnosis` | Say why Level Zero does not work |

mod cards;
mod diagnosis;
mod exposure;
mod level_zero;
mod mask;
mod monitor;
mod scan;
mod self_test;
mod stack;
mod sysman;

pub use stack::IntelStack;
