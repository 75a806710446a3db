//! The options that shape a placement. Their comments are the command's help.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::launch::MpiChoice;
use crate::node::{GpuIndex, MAX_GPUS, Node, visible};
use crate::plan::{GpusPerRank, Prefer};
use crate::sys::{IdSet, MAX_CPUS};
use crate::units::{Mib, parse_count, parse_time};

/// How to place a job's ranks.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Placement")]
pub struct Settings {
    /// Physical cores a rank [default: as many as stay near its GPU]
    #[arg(short, long, value_name = "CORES", value_parser = |text: &str| parse_count(text, MAX_CPUS as usize))]
    pub cores: Option<usize>,

    /// Use only these GPUs: indices as `gpurun topo` shows them, or UUIDs
    #[arg(long, value_name = "LIST")]
    pub gpu_ids: Option<GpuList>,

    /// GPUs a rank, or auto to divide them all [default: SLURM_GPUS_PER_TASK, else 1]
    #[arg(long, value_name = "K|auto", value_parser = parse_gpus_per_rank)]
    pub gpus_per_rank: Option<GpusPerRank>,

    /// GPU memory that a rank needs, such as 500M or 11G; a job that does not fit is refused
    #[arg(long, value_name = "SIZE")]
    pub gpu_mem: Option<Mib>,

    /// What to do with the ranks' CPU masks
    #[arg(long, value_enum, value_name = "HOW", default_value_t)]
    pub bind: BindChoice,

    /// Which rule wins when they conflict
    #[arg(long, value_enum, value_name = "WHAT", default_value_t)]
    pub prefer: Prefer,

    /// Take a rank's memory from the NUMA nodes of its cores
    #[arg(long, value_enum, value_name = "HOW", default_value_t)]
    pub membind: Membind,

    /// What CUDA_VISIBLE_DEVICES holds [default: own; under torchrun, the rank's GPU at entry LOCAL_RANK]
    #[arg(long, value_enum, value_name = "WHAT")]
    pub expose: Option<Expose>,

    /// How CUDA_VISIBLE_DEVICES names GPUs
    #[arg(long, value_enum, value_name = "FORM", default_value_t)]
    pub ids: IdForm,

    /// Point UCX_NET_DEVICES and NCCL_IB_HCA at the rank's nearest NIC
    #[arg(long)]
    pub nic: bool,

    /// With no usable GPU, run with device -1 instead of failing
    #[arg(long)]
    pub cpu_fallback: bool,

    /// The program's MPI, where it cannot be read from the executable
    #[arg(long, value_enum, value_name = "NAME")]
    pub mpi: Option<MpiChoice>,

    /// Use a saved node (hwloc XML, nvidia-smi topo -m, TOML; - is stdin); a run only rehearses
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub topology: Option<PathBuf>,

    /// How long to wait for the node's other ranks
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    pub meet_timeout: Duration,

    /// How long the NVIDIA driver may take to answer
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = parse_time)]
    pub driver_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Settings {
        use clap::FromArgMatches;
        let matches =
            Settings::augment_args(clap::Command::new("gpurun")).get_matches_from(["gpurun"]);
        Settings::from_arg_matches(&matches).expect("every setting has a default")
    }
}

impl Settings {
    /// An option that shapes the whole node's plan and that `other` sets differently.
    pub fn disagreement(&self, other: &Settings) -> Option<&'static str> {
        let options = [
            ("-c", self.cores == other.cores),
            ("--gpus-per-rank", self.gpus_per_rank == other.gpus_per_rank),
            ("--gpu-mem", self.gpu_mem == other.gpu_mem),
            ("--bind", self.bind == other.bind),
            ("--prefer", self.prefer == other.prefer),
            ("--cpu-fallback", self.cpu_fallback == other.cpu_fallback),
        ];
        options.into_iter().find(|(_, same)| !same).map(|(name, _)| name)
    }
}

fn parse_gpus_per_rank(text: &str) -> Result<GpusPerRank, String> {
    match text {
        "auto" => Ok(GpusPerRank::Auto),
        _ => parse_count(text, MAX_GPUS)
            .map(GpusPerRank::Exactly)
            .map_err(|cure| format!("{cure}, or auto")),
    }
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

/// `--gpu-ids`: indices, ranges of them, and UUIDs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuList(Vec<String>);

impl FromStr for GpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<GpuList, String> {
        let entries: Vec<String> = text.split(',').map(|entry| entry.trim().to_owned()).collect();
        let valid = |entry: &String| {
            entry.starts_with("GPU-")
                || entry.starts_with("MIG-")
                || entry.parse::<IdSet>().is_ok_and(|set| !set.is_empty())
        };
        match entries.iter().all(valid) {
            true => Ok(GpuList(entries)),
            false => Err("give indices or UUIDs, like 0,2-3 or GPU-8932f937".into()),
        }
    }
}

impl GpuList {
    /// How many GPUs it names.
    pub fn count(&self) -> usize {
        self.0.iter().map(|entry| entry.parse::<IdSet>().map_or(1, |set| set.len())).sum()
    }

    /// The GPUs that it names on a node.
    pub fn resolve(&self, node: &Node) -> Result<Vec<GpuIndex>, Fault> {
        let all: Vec<GpuIndex> = node.gpu_indices().collect();
        let mut gpus = Vec::new();
        for entry in &self.0 {
            let named = match entry.parse::<IdSet>() {
                Ok(indices) => indices.iter().map(|index| GpuIndex(index as usize)).collect(),
                Err(_) => visible::by_uuid(node, &all, entry),
            };
            if named.is_empty() || named.iter().any(|gpu| !all.contains(gpu)) {
                let known = IdSet::from_iter(0..all.len());
                return Err(Fault::usage(format!(
                    "--gpu-ids {entry} names no GPU here; gpurun topo shows GPU {known}"
                )));
            }
            gpus.extend(named);
        }
        Ok(gpus)
    }
}
