//! The options that shape a placement. Their comments are the command's help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, FromArgMatches};
use serde::{Deserialize, Serialize};

use super::MpiChoice;
use super::values::{
    BindChoice, Expose, GpuList, IdForm, Membind, MpsChoice, OmpThreads, ShimChoice, ThreadShare,
};
use crate::fault::{Fault, one_line};
use crate::node::MAX_GPUS;
use crate::plan::{GpusPerRank, Prefer};
use crate::sys::MAX_CPUS;
use crate::units::{Mib, parse_count, parse_time};

/// How to place a job's ranks.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Placement")]
pub struct Settings {
    /// Physical cores a rank [default: as many as stay near its GPU]
    #[arg(short, long, value_name = "CORES", value_parser = |text: &str| parse_count(text, MAX_CPUS as usize))]
    pub cores: Option<usize>,

    /// OMP_NUM_THREADS: auto is the rank's cores, unless you or the program decide; keep sets nothing
    #[arg(long, value_name = "auto|keep|N", default_value = "auto")]
    #[serde(default)]
    pub omp_threads: OmpThreads,

    /// Use only these GPUs: indices as `gpurun topo` shows them, UUIDs, or all
    #[arg(long, value_name = "LIST")]
    pub(crate) gpu_ids: Option<GpuList>,

    /// GPUs a rank, or auto to divide them all [default: SLURM_GPUS_PER_TASK, else 1]
    #[arg(long, value_name = "K|auto", value_parser = parse_gpus_per_rank)]
    pub gpus_per_rank: Option<GpusPerRank>,

    /// GPU memory that a rank needs, such as 500M or 11G; a job that does not fit is refused
    #[arg(long, value_name = "SIZE")]
    pub gpu_mem: Option<Mib>,

    /// Wait until the job fits, holding nothing meanwhile; for jobs on one node [default: 24h]
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "24h", value_parser = parse_time)]
    pub wait_for_gpu: Option<Duration>,

    /// Run CUDA MPS for the job, so that ranks on one GPU run at the same time
    #[arg(long, value_enum, ignore_case = true, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "on", default_value_t)]
    pub mps: MpsChoice,

    /// Under MPS, the share of a GPU's threads that a rank may use; auto divides them evenly
    #[arg(long, value_name = "PERCENT|auto")]
    pub mps_threads: Option<ThreadShare>,

    /// Under MPS, the most GPU memory that a rank may take
    #[arg(long, value_name = "SIZE", value_parser = parse_limit)]
    pub mps_mem: Option<Mib>,

    /// Test each rank's GPU before the program starts
    #[arg(long)]
    pub check: bool,

    /// Record the run, and say afterwards what held it back [default: gpurun-report]
    #[arg(long, value_name = "DIR", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub report: Option<OsString>,

    /// What to do with the ranks' CPU masks
    #[arg(long, value_enum, ignore_case = true, value_name = "HOW", default_value_t)]
    pub bind: BindChoice,

    /// Which rule wins when they conflict
    #[arg(long, value_enum, ignore_case = true, value_name = "WHAT", default_value_t)]
    pub prefer: Prefer,

    /// Take a rank's memory from the NUMA nodes of its cores
    #[arg(long, value_enum, ignore_case = true, value_name = "HOW", default_value_t)]
    pub membind: Membind,

    /// What CUDA_VISIBLE_DEVICES holds [default: own; under torchrun, the rank's GPU at entry LOCAL_RANK]
    #[arg(long, value_enum, ignore_case = true, value_name = "WHAT")]
    pub expose: Option<Expose>,

    /// How CUDA_VISIBLE_DEVICES names GPUs
    #[arg(long, value_enum, ignore_case = true, value_name = "FORM", default_value_t)]
    pub ids: IdForm,

    /// Point UCX_NET_DEVICES and NCCL_IB_HCA at the rank's nearest NIC
    #[arg(long)]
    pub nic: bool,

    /// With no usable GPU, run with device -1 instead of failing
    #[arg(long)]
    pub cpu_fallback: bool,

    /// The program's MPI, where it cannot be read from the executable
    #[arg(long, value_enum, ignore_case = true, value_name = "NAME")]
    pub mpi: Option<MpiChoice>,

    /// Use a saved node (hwloc XML, nvidia-smi topo -m, TOML; - is stdin); a run only rehearses
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub topology: Option<PathBuf>,

    /// How long to wait for the node's other ranks
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time)]
    pub meet_timeout: Duration,

    /// How to reach the driver
    #[command(flatten)]
    pub driver: DriverSettings,
}

/// The options of every command that asks the driver.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Driver")]
pub struct DriverSettings {
    /// Repair a mismatch between the driver's libraries and its kernel module
    #[arg(long, value_enum, ignore_case = true, value_name = "WHEN", default_value_t)]
    pub shim: ShimChoice,

    /// A folder, .deb file or .rpm file with the libraries of the kernel module's version
    #[arg(long, value_name = "PATH")]
    #[serde(skip)]
    pub shim_from: Option<PathBuf>,

    /// How long the NVIDIA driver may take to answer
    #[arg(long, value_name = "TIME", default_value = "120s", value_parser = parse_time)]
    pub driver_timeout: Duration,
}

impl DriverSettings {
    /// These, with the default for every other setting.
    pub fn settings(&self) -> Settings {
        Settings { driver: self.clone(), ..Settings::default() }
    }
}

/// What parsing no options gives, without the cost of defining them.
impl Default for Settings {
    fn default() -> Settings {
        Settings {
            cores: None,
            omp_threads: OmpThreads::Auto,
            gpu_ids: None,
            gpus_per_rank: None,
            gpu_mem: None,
            wait_for_gpu: None,
            mps: MpsChoice::Off,
            mps_threads: None,
            mps_mem: None,
            check: false,
            report: None,
            bind: BindChoice::Auto,
            prefer: Prefer::default(),
            membind: Membind::None,
            expose: None,
            ids: IdForm::Auto,
            nic: false,
            cpu_fallback: false,
            mpi: None,
            topology: None,
            meet_timeout: Duration::from_secs(10),
            driver: DriverSettings {
                shim: ShimChoice::Auto,
                shim_from: None,
                driver_timeout: Duration::from_secs(120),
            },
        }
    }
}

impl Settings {
    /// Reads options that are written as on the command line.
    pub fn parse(words: &[String]) -> Result<Settings, Fault> {
        let definition = Settings::augment_args(
            clap::Command::new("gpurun").no_binary_name(true).args_override_self(true),
        );
        let matches = definition.try_get_matches_from(words);
        matches
            .and_then(|matches| Settings::from_arg_matches(&matches))
            .map_err(|error| Fault::usage(one_line(&error)))
    }

    /// The GPUs that the job is limited to.
    pub fn gpu_ids(&self) -> Option<&GpuList> {
        self.gpu_ids.as_ref().filter(|list| !list.is_all())
    }

    /// How long the driver may take to answer.
    pub fn driver_timeout(&self) -> Duration {
        self.driver.driver_timeout
    }

    /// An option that shapes the whole node's plan and that `other` sets differently.
    pub fn disagreement(&self, other: &Settings) -> Option<&'static str> {
        let options = [
            ("-c", self.cores == other.cores),
            ("--gpus-per-rank", self.gpus_per_rank == other.gpus_per_rank),
            ("--gpu-mem", self.gpu_mem == other.gpu_mem),
            ("--mps", self.mps == other.mps),
            ("--check", self.check == other.check),
            ("--report", self.report == other.report),
            ("--wait-for-gpu", self.wait_for_gpu == other.wait_for_gpu),
            ("--bind", self.bind == other.bind),
            ("--prefer", self.prefer == other.prefer),
            ("--cpu-fallback", self.cpu_fallback == other.cpu_fallback),
        ];
        options.into_iter().find(|(_, same)| !same).map(|(name, _)| name)
    }
}

fn parse_gpus_per_rank(text: &str) -> Result<GpusPerRank, String> {
    match text.to_ascii_lowercase().as_str() {
        "auto" => Ok(GpusPerRank::Auto),
        _ => parse_count(text, MAX_GPUS)
            .map(GpusPerRank::Exactly)
            .map_err(|fix| format!("{fix}, or auto")),
    }
}

fn parse_limit(text: &str) -> Result<Mib, String> {
    let size: Mib = text.parse().map_err(|error: crate::units::UnitError| error.to_string())?;
    if size.0 > 0 { Ok(size) } else { Err("give more than 0".into()) }
}
