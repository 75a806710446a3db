//! The values that the placement options take.

use std::str::FromStr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::node::GpuIndex;
use crate::sys::{IdSet, MAX_CPUS};
use crate::units::parse_count;

/// `--mps`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum MpsChoice {
    /// Start no daemon
    #[default]
    #[value(alias = "false", alias = "no")]
    Off,
    /// Use MPS, or fail
    #[value(alias = "true", alias = "yes")]
    On,
    /// Use it when ranks share a GPU and it is installed
    Auto,
}

/// `--mps-threads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ThreadShare {
    /// An even share among the GPU's ranks.
    Auto,
    /// This many percent.
    Percent(usize),
}

impl FromStr for ThreadShare {
    type Err = String;

    fn from_str(text: &str) -> Result<ThreadShare, String> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(ThreadShare::Auto),
            _ => parse_count(text.trim_end_matches('%'), 100)
                .map(ThreadShare::Percent)
                .map_err(|fix| format!("{fix}, or auto")),
        }
    }
}

/// `--omp-threads`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OmpThreads {
    /// One for each of the rank's cores, unless the user or the program decides.
    #[default]
    Auto,
    /// Set no OpenMP variable.
    Keep,
    /// This many.
    Exactly(usize),
}

impl FromStr for OmpThreads {
    type Err = String;

    fn from_str(text: &str) -> Result<OmpThreads, String> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(OmpThreads::Auto),
            "keep" => Ok(OmpThreads::Keep),
            _ => parse_count(text, MAX_CPUS as usize)
                .map(OmpThreads::Exactly)
                .map_err(|fix| format!("{fix}, auto or keep")),
        }
    }
}

/// `--shim`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum ShimChoice {
    /// When there is a mismatch
    #[default]
    #[value(alias = "on", alias = "true", alias = "yes")]
    Auto,
    /// Never
    #[value(alias = "false", alias = "no")]
    Off,
}

/// `--bind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum BindChoice {
    /// Deal afresh when gpurun launched the job; otherwise only narrow each rank's mask
    #[default]
    Auto,
    /// Deal afresh, whatever the launcher did
    Deal,
    /// Leave CPUs alone
    None,
}

/// `--membind`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Membind {
    /// Memory follows first touch
    #[default]
    None,
    /// From there while it lasts
    Preferred,
    /// From there only
    Strict,
}

/// `--expose`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Expose {
    /// The rank's GPUs
    Own,
    /// All GPUs, the rank's own first
    First,
    /// All GPUs in their order; GPURUN_DEVICE is the one to use
    All,
}

/// `--ids`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum IdForm {
    /// Indices where they are unambiguous, else UUIDs
    #[default]
    Auto,
    /// Indices, with CUDA_DEVICE_ORDER=PCI_BUS_ID
    Index,
    /// UUIDs
    Uuid,
}

/// `--mpi`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum MpiChoice {
    /// Open MPI
    Openmpi,
    /// MPICH, or any of its three relatives below
    Mpich,
    /// Intel MPI
    Intel,
    /// MVAPICH
    Mvapich,
    /// Cray MPICH
    Cray,
    /// None: the ranks are separate processes, as in a task farm
    None,
}

/// `--gpu-ids`: indices, ranges of them, and UUIDs. An empty list is `all`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuList(Vec<String>);

impl FromStr for GpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<GpuList, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(GpuList(Vec::new()));
        }
        let entries: Vec<String> = text.split(',').map(|entry| entry.trim().to_owned()).collect();
        let valid = |entry: &String| {
            entry.starts_with("GPU-")
                || entry.starts_with("MIG-")
                || entry.parse::<IdSet>().is_ok_and(|set| !set.is_empty())
        };
        match entries.iter().all(valid) {
            true => Ok(GpuList(entries)),
            false => Err("give indices or UUIDs, like 0,2-3 or GPU-8932f937, or all".into()),
        }
    }
}

impl std::fmt::Display for GpuList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

impl GpuList {
    /// Whether it limits nothing.
    pub fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it names a GPU.
    pub fn names(&self, index: GpuIndex, uuid: Option<&crate::node::Uuid>) -> bool {
        self.0.iter().any(|entry| match entry.parse::<IdSet>() {
            Ok(indices) => indices.contains(index.0 as u32),
            Err(_) => uuid.is_some_and(|uuid| uuid.starts_with(entry)),
        })
    }

    /// How many GPUs it names.
    pub fn count(&self) -> usize {
        self.0.iter().map(|entry| entry.parse::<IdSet>().map_or(1, |set| set.len())).sum()
    }

    /// The indices, ranges and UUIDs, as they were written.
    pub fn entries(&self) -> &[String] {
        &self.0
    }
}
