//! What the `gpurun` executable, the tests and the benchmarks need from inside the library.
//!
//! Nothing here is part of the API, and any release may change it.

pub use crate::cli::main;

/// The node and its file readers.
pub mod node {
    pub use crate::node::{Core, Gpu, GpuIndex, Node, file};
}

/// The planner.
pub mod plan {
    pub use crate::plan::{
        Access, Assignment, Bind, Claimed, Concern, Distance, GpusPerRank, Hindrance, MAX_RANKS,
        Neighbours, Plan, PlanError, Policy, Prefer, RankNeeds, RankResources, assign_nics, plan,
    };
}

/// The search of `gpurun tune` for a figure in a run's output.
pub mod tune {
    pub use crate::tune::FigurePattern;
}

/// Linux.
pub mod sys {
    pub use crate::sys::{
        Env, affinity, command, elf, file_name, list_dir, process, read_value, relay, signals, uid,
    };
}

pub use crate::units::Mib;
