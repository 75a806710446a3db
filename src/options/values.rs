//! The types of the options' values. The comments of a choice's variants are its help.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::parse::{ValueError, count_or, text};
use crate::node::{GpuAddress, MAX_GPUS};
use crate::plan::GpusPerRank;
use crate::sys::{IdSet, MAX_CPUS};

/// The most ranks in a job, and the most nodes.
pub const MAX_JOB: usize = 1 << 24;

/// `-n`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    /// As many as a plain srun would start.
    Auto,
    /// This many.
    Exactly(usize),
}

impl FromStr for Count {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Count, ValueError> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Count::Auto),
            _ => count_or(text, MAX_JOB, ", or auto").map(Count::Exactly),
        }
    }
}

/// `--launcher`.
#[derive(Clone, Debug, PartialEq)]
pub enum LauncherChoice {
    /// Whatever suits the program and the place.
    Auto,
    /// Slurm's.
    Srun,
    /// That of the program's MPI.
    Mpirun,
    /// Plain processes on this node.
    Local,
    /// This one.
    Path(PathBuf),
}

/// Reads `--launcher`.
pub fn launcher(value: &OsStr) -> Result<LauncherChoice, ValueError> {
    Ok(match value.to_ascii_lowercase().to_str() {
        Some("auto") => LauncherChoice::Auto,
        Some("srun") => LauncherChoice::Srun,
        Some("mpirun") => LauncherChoice::Mpirun,
        Some("local") => LauncherChoice::Local,
        _ => LauncherChoice::Path(value.into()),
    })
}

/// Reads `--gpus-per-rank`.
pub fn gpus_per_rank(value: &OsStr) -> Result<GpusPerRank, ValueError> {
    if value.eq_ignore_ascii_case("auto") {
        return Ok(GpusPerRank::Auto);
    }
    let count = text(value)?.trim().parse().ok().filter(|&count| count <= MAX_GPUS);
    count.map(GpusPerRank::Exactly).ok_or(ValueError::GpuCount(MAX_GPUS))
}

/// `--mps`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum MpsChoice {
    /// Do not start MPS
    #[strum(to_string = "off", serialize = "false", serialize = "no")]
    Off,
    /// Use MPS, and fail if that is not possible
    #[strum(to_string = "on", serialize = "true", serialize = "yes")]
    On,
    /// Use MPS if ranks share a GPU and it is installed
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
    type Err = ValueError;

    fn from_str(text: &str) -> Result<ThreadShare, ValueError> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(ThreadShare::Auto),
            _ => count_or(text.trim_end_matches('%'), 100, ", or auto").map(ThreadShare::Percent),
        }
    }
}

/// `--omp-threads`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OmpThreads {
    /// One for each of the rank's cores, unless the user or the program decides.
    Auto,
    /// Set no OpenMP variable.
    Keep,
    /// This many.
    Exactly(usize),
}

impl FromStr for OmpThreads {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<OmpThreads, ValueError> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(OmpThreads::Auto),
            "keep" => Ok(OmpThreads::Keep),
            _ => count_or(text, MAX_CPUS as usize, ", auto or keep").map(OmpThreads::Exactly),
        }
    }
}

/// `--shim`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum ShimChoice {
    /// Whenever there is a mismatch
    #[strum(to_string = "auto", serialize = "on", serialize = "true", serialize = "yes")]
    Auto,
    /// Never
    #[strum(to_string = "off", serialize = "false", serialize = "no")]
    Off,
}

/// `--bind`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum BindChoice {
    /// Like deal under gpurun -n. Otherwise each rank stays within the cores that its launcher gave it
    Auto,
    /// Ignore the launcher's binding, and divide the job's cores among the ranks
    Deal,
    /// Do not change the binding
    None,
}

/// `--membind`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Membind {
    /// Leave that to Linux, which takes memory near the CPU that first uses it
    None,
    /// Use those NUMA nodes until they are full
    Preferred,
    /// Use only those NUMA nodes
    Strict,
    /// Spread the memory evenly over those NUMA nodes
    Interleave,
}

/// `--smt`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Smt {
    /// All the hardware threads of its cores
    #[strum(to_string = "on", serialize = "true", serialize = "yes")]
    On,
    /// One hardware thread of each core
    #[strum(to_string = "off", serialize = "false", serialize = "no")]
    Off,
}

/// `--expose`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Expose {
    /// Only the rank's own GPUs
    Own,
    /// All GPUs, with the rank's own first
    First,
    /// All GPUs in their usual order. The program must use the one in GPURUN_DEVICE
    All,
    /// The job's GPUs, with each rank's own at the number of its local rank
    LocalRank,
}

/// `--ids`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum IdForm {
    /// Indices, or UUIDs where an index could be misread
    Auto,
    /// Indices, with CUDA_DEVICE_ORDER=PCI_BUS_ID
    Index,
    /// UUIDs
    Uuid,
}

/// `--mpi`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum MpiChoice {
    /// Open MPI
    Openmpi,
    /// MPICH, or an MPI that is based on it
    Mpich,
    /// Intel MPI
    Intel,
    /// MVAPICH
    Mvapich,
    /// Cray MPICH
    Cray,
    /// No MPI: the ranks are separate processes, as in a task farm
    None,
}

/// `--gpu-ids`: indices, ranges of them, and UUIDs. An empty list is `all`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuList(Vec<String>);

impl FromStr for GpuList {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<GpuList, ValueError> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(GpuList(Vec::new()));
        }
        let entries: Vec<String> = text.split(',').map(|entry| entry.trim().to_owned()).collect();
        let valid = |entry: &String| {
            entry.starts_with("GPU-")
                || entry.starts_with("MIG-")
                || GpuAddress::parse(entry).is_some()
                || entry.parse::<IdSet>().is_ok_and(|set| !set.is_empty())
        };
        if entries.iter().all(valid) { Ok(GpuList(entries)) } else { Err(ValueError::GpuList) }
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

    /// How many GPUs it names.
    pub fn count(&self) -> usize {
        self.0.iter().map(|entry| entry.parse::<IdSet>().map_or(1, |set| set.len())).sum()
    }

    /// The indices, ranges, UUIDs and PCI addresses, as they were written.
    pub fn entries(&self) -> &[String] {
        &self.0
    }
}
