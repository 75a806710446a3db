//! Every option of a run. A new one is one entry here; its comment is its help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::group::{Field, OptionGroup, option_group};
use super::maps::{GpuRanks, RankMap, Reserve, cpu_map, gpu_map};
use super::parse::{
    ValueError, choice, choices, count, log_pattern, on, parsed, path, percent, size_above_zero,
    time, verbatim,
};
use super::spec::InTune::{Swept, Withheld};
use super::spec::Section::{Driver, Launching, Output};
use super::spec::{Arity, Needs, OptionSpec, ValueKind, option, switch};
use super::tool::RankTool;
use super::values::{
    BindChoice, Count, Expose, GpuList, IdForm, LauncherChoice, MAX_JOB, Membind, MpiChoice,
    MpsChoice, OmpThreads, ShimChoice, Smt, ThreadShare, gpus_per_rank, launcher,
};
use super::variables::{SetVariable, variable_name};
use crate::node::Vendor;
use crate::plan::{GpusPerRank, MAX_RANKS, Prefer};
use crate::sys::MAX_CPUS;
use crate::units::Mib;

option_group! {
    /// How many ranks to start, and with what.
    pub struct LaunchOptions {
        /// Start this many ranks; auto takes the number from the scheduler's job or the hosts (also -np)
        ntasks: Option<Count> = None =>
            option("ntasks", "N|auto").short('n').section(Launching).counts_ranks()
                .per_component().in_tune(Swept),
            parsed::<Count>;

        /// Use this many nodes
        nodes: Option<usize> = None =>
            option("nodes", "NODES").short('N').section(Launching).counts_ranks().in_tune(Swept),
            count::<MAX_JOB>;

        /// Start this many ranks on each node
        ntasks_per_node: Option<usize> = None =>
            option("ntasks-per-node", "K").section(Launching).counts_ranks()
                .per_component().in_tune(Swept),
            count::<MAX_RANKS>;

        /// Start this many ranks for each GPU
        ranks_per_gpu: Option<usize> = None =>
            option("ranks-per-gpu", "K").section(Launching).counts_ranks()
                .per_component().in_tune(Swept)
                .conflicts_with(&["ntasks", "ntasks-per-node"]),
            count::<MAX_RANKS>;

        /// A file that lists the nodes to use
        hostfile: Option<PathBuf> = None =>
            option("hostfile", "FILE").section(Launching).value_kind(ValueKind::Path)
                .conflicts_with(&["host"]),
            path;

        /// The same as a list, such as n1,n2, or n1:4,n2:4 with the most ranks for each
        host: Option<OsString> = None =>
            option("host", "LIST").section(Launching),
            verbatim;

        /// What starts the ranks: auto, srun, mpirun, local, or the path of a launcher
        launcher: LauncherChoice = LauncherChoice::Auto =>
            option("launcher", "NAME").section(Launching).default("auto")
                .value_kind(ValueKind::NameOrPath),
            launcher;

        /// Pass one argument to the launcher; may be repeated
        launcher_arg: Vec<OsString> = Vec::new() =>
            option("launcher-arg", "ARG").section(Launching).arity(Arity::Many)
                .value_kind(ValueKind::Foreign),
            verbatim;
    }
}

option_group! {
    /// How to place a job's ranks. Each rank sends these to its leader, so a field's name stays.
    #[derive(Serialize, Deserialize)]
    #[serde(default)]
    pub struct Settings includes (driver: DriverSettings) {
        /// Physical cores per rank [default: the rank's share of the cores near its GPU]
        cores: Option<usize> = None =>
            option("cores", "CORES").short('c').per_component().in_library().in_tune(Swept),
            count::<{ MAX_CPUS as usize }>;

        /// What to set OMP_NUM_THREADS to. With auto it is the rank's number of cores, unless you
        /// or the program have chosen a number. With keep, gpurun sets no OpenMP variable
        omp_threads: OmpThreads = OmpThreads::Auto =>
            option("omp-threads", "auto|keep|N").per_component().default("auto"),
            parsed::<OmpThreads>;

        /// Use only these GPUs: indices as `gpurun topo` shows them, such as 0,2-3, or UUIDs, or
        /// PCI addresses, or all
        gpu_ids: Option<GpuList> = None =>
            option("gpu-ids", "LIST").per_component().in_library(),
            parsed::<GpuList>;

        /// GPUs per rank; 0 is a rank without one, and auto divides all the GPUs among the ranks
        /// [default: Slurm's --gpus-per-task, or else 1]
        gpus_per_rank: Option<GpusPerRank> = None =>
            option("gpus-per-rank", "K|auto").short('g').needs(Needs::Gpu).per_component().in_library()
                .in_tune(Swept),
            gpus_per_rank;

        /// Give a GPU only to these local ranks, such as 0,4-5
        gpu_ranks: GpuRanks = GpuRanks::All =>
            option("gpu-ranks", "LIST").default("all").needs(Needs::Gpu).in_library(),
            parsed::<GpuRanks>;

        /// The GPU memory that each rank needs, such as 500M or 11G. A job that does not fit is refused
        gpu_mem: Option<Mib> = None =>
            option("gpu-mem", "SIZE").needs(Needs::Gpu).per_component().in_library(),
            parsed::<Mib>;

        /// Wait until the job fits on the GPUs, for TIME or else 24h. Only for jobs on one node
        wait_for_gpu: Option<Duration> = None =>
            option("wait-for-gpu", "TIME").arity(Arity::Optional("24h")).needs(Needs::Gpu)
                .node_wide().in_library(),
            time;

        /// Start only on GPUs that no other process uses, and keep other jobs off them
        exclusive_gpu: bool = false =>
            switch("exclusive-gpu").needs(Needs::Gpu).node_wide().in_library(),
            on;

        /// Start only on GPUs with fewer than K of gpurun's jobs, and keep them to K
        jobs_per_gpu: Option<usize> = None =>
            option("jobs-per-gpu", "K").needs(Needs::Gpu).node_wide().in_library(),
            count::<MAX_RANKS>;

        /// Start only on GPUs that are at most this busy
        max_busy: Option<u32> = None =>
            option("max-busy", "PERCENT").needs(Needs::Gpu).node_wide().in_library(),
            percent;

        /// Refuse the job rather than take a GPU or memory that another job has claimed or waits for
        honor_claims: bool = false =>
            switch("honor-claims").node_wide().in_library(),
            on;

        /// Run CUDA MPS for the job, so that ranks which share a GPU can use it at the same time
        mps: MpsChoice = MpsChoice::Off =>
            option("mps", "WHEN").arity(Arity::Optional("on")).choices(choices::<MpsChoice>)
                .default("off").needs(Needs::Gpu).node_wide().in_tune(Swept),
            choice::<MpsChoice>;

        /// With MPS, the share of a GPU's threads that each rank may use; auto divides them evenly
        mps_threads: Option<ThreadShare> = None =>
            option("mps-threads", "PERCENT|auto").per_component().needs(Needs::Mps).in_tune(Swept),
            parsed::<ThreadShare>;

        /// With MPS, the most GPU memory that each rank may allocate
        mps_mem: Option<Mib> = None =>
            option("mps-mem", "SIZE").per_component().needs(Needs::Mps),
            size_above_zero;

        /// Test each rank's GPU before the program starts
        check: bool = false =>
            switch("check").needs(Needs::Gpu).node_wide(),
            on;

        /// Record the run, and say afterwards what slowed it down. The files go to DIR, or else
        /// to gpurun-report
        report: Option<OsString> = None =>
            option("report", "DIR").arity(Arity::Optional("")).value_kind(ValueKind::Path)
                .node_wide().in_tune(Withheld),
            verbatim;

        /// How to bind the ranks to cores
        bind: BindChoice = BindChoice::Auto =>
            option("bind", "HOW").choices(choices::<BindChoice>).default("auto").node_wide()
                .in_library().in_tune(Swept),
            choice::<BindChoice>;

        /// Give no rank the cores of these CPUs: a list such as 0,64, first-of-l3 or first-of-socket
        reserve_cpus: Reserve = Reserve::None =>
            option("reserve-cpus", "CPUS").default("none").node_wide().in_library(),
            parsed::<Reserve>;

        /// Which hardware threads a rank gets
        smt: Smt = Smt::On =>
            option("smt", "on|off").choices(choices::<Smt>).default("on").node_wide()
                .in_library().in_tune(Swept),
            choice::<Smt>;

        /// The exact GPU of each local rank, such as 3,2,1,0, or 0+1,2+3 for two each
        map_gpu: RankMap = RankMap::default() =>
            option("map-gpu", "LIST").default("none").needs(Needs::Gpu).node_wide().in_library(),
            gpu_map;

        /// The exact CPUs of each local rank, with colons between ranks, such as 0-7:8-15
        map_cpu: RankMap = RankMap::default() =>
            option("map-cpu", "LIST:LIST...").value_kind(ValueKind::ListOfLists).default("none")
                .node_wide().in_library(),
            cpu_map;

        /// What matters most in the choice of a rank's GPU
        prefer: Prefer = Prefer::Balance =>
            option("prefer", "WHAT").choices(choices::<Prefer>).default("balance").node_wide()
                .in_library().in_tune(Swept),
            choice::<Prefer>;

        /// Take each rank's main memory from the NUMA nodes of its cores
        membind: Membind = Membind::None =>
            option("membind", "HOW").per_component().choices(choices::<Membind>).default("none").in_library()
                .in_tune(Swept),
            choice::<Membind>;

        /// Which GPUs each rank sees in its mask, such as CUDA_VISIBLE_DEVICES [default: own; with
        /// --torch, and under torchrun and DeepSpeed, local-rank]
        expose: Option<Expose> = None =>
            option("expose", "WHAT").per_component().choices(choices::<Expose>).in_tune(Swept),
            choice::<Expose>;

        /// How that mask names the GPUs
        ids: IdForm = IdForm::Auto =>
            option("ids", "FORM").per_component().choices(choices::<IdForm>).default("auto"),
            choice::<IdForm>;

        /// Make UCX, Cray MPICH or libfabric use the rank's nearest network adapters, all on one fabric
        nic: bool = false =>
            switch("nic"),
            on;

        /// If there is no usable GPU, run on the CPU with device -1 instead of failing
        cpu_fallback: bool = false =>
            switch("cpu-fallback").node_wide().in_library(),
            on;

        /// The program's MPI library, for when gpurun cannot tell it from the executable
        mpi: Option<MpiChoice> = None =>
            option("mpi", "NAME").choices(choices::<MpiChoice>),
            choice::<MpiChoice>;

        /// Give the ranks the variables that torch.distributed needs, and use no MPI
        torch: bool = false =>
            switch("torch").section(Launching).node_wide(),
            on;

        /// Plan for a saved node instead of this one: hwloc's or NCCL's XML, the output of
        /// nvidia-smi topo -m or rocm-smi --showtopo, or TOML; - is standard input. A program gets
        /// its variables, but is not bound
        #[serde(skip)]
        topology: Option<PathBuf> = None =>
            option("topology", "FILE").value_kind(ValueKind::Path),
            path;

        /// How long to wait for the node's other ranks
        meet_timeout: Duration = Duration::from_secs(10) =>
            option("meet-timeout", "TIME").default("10s").in_library(),
            time;
    }
}

option_group! {
    /// The options of every command that asks the driver.
    #[derive(Serialize, Deserialize)]
    #[serde(default)]
    pub struct DriverSettings {
        /// Whose GPUs to use, on a node that has several kinds [default: NVIDIA's if it has any, or
        /// else those with the most memory]
        #[serde(skip_serializing_if = "Option::is_none")]
        vendor: Option<Vendor> = None =>
            option("vendor", "NAME").section(Driver).choices(choices::<Vendor>).node_wide().in_library(),
            choice::<Vendor>;

        /// When to repair a mismatch between the driver's libraries and its kernel module
        shim: ShimChoice = ShimChoice::Auto =>
            option("shim", "WHEN").section(Driver).choices(choices::<ShimChoice>).default("auto")
                .in_library(),
            choice::<ShimChoice>;

        /// A folder, .deb file or .rpm file with libraries that match the kernel module
        #[serde(skip)]
        shim_from: Option<PathBuf> = None =>
            option("shim-from", "PATH").section(Driver).value_kind(ValueKind::Path).in_library(),
            path;

        /// How long the GPU driver may take to answer
        driver_timeout: Duration = Duration::from_secs(120) =>
            option("driver-timeout", "TIME").section(Driver).default("120s").in_library(),
            time;
    }
}

option_group! {
    /// The options that every command has.
    pub struct Common {
        /// Print more: for a run, the placement and the launcher's command
        verbose: bool = false =>
            switch("verbose").short('v').section(Output).opposite("quiet").in_tune(Withheld),
            on;

        /// Print no warnings
        quiet: bool = false =>
            switch("quiet").short('q').section(Output).opposite("verbose").in_tune(Withheld),
            on;

        /// Print JSON instead of tables
        json: bool = false =>
            switch("json").section(Output).in_tune(Withheld),
            on;

        /// Also read options from this TOML file
        config: Option<PathBuf> = None =>
            option("config", "FILE").section(Output).value_kind(ValueKind::Path).in_tune(Withheld),
            path;

        /// Show each setting in force and where it comes from, and run nothing
        show_config: bool = false =>
            switch("show-config").section(Output).in_tune(Withheld),
            on;
    }
}

option_group! {
    /// All the options of a run.
    pub struct RunOptions includes (launch: LaunchOptions, settings: Settings, common: Common) {
        /// Set a variable for every rank. VALUE and the program's arguments may hold {gpurun:NAME},
        /// where NAME is rank, local_rank, host, device, gpu, gpu_uuid, mask, cpus, numa, nic, or a name
        /// that is set here. May be repeated
        set: Vec<SetVariable> = Vec::new() =>
            option("set", "NAME=VALUE").per_component().section(Launching).arity(Arity::Many),
            parsed::<SetVariable>;

        /// Remove a variable from the program's environment, even one that gpurun would set.
        /// May be repeated
        unset: Vec<String> = Vec::new() =>
            option("unset", "NAME").per_component().section(Launching).arity(Arity::Many),
            variable_name;

        /// Put a profiler or debugger in front of some ranks, as in '0,4:strace -f' or 'all:time'.
        /// May be repeated
        tool: Vec<RankTool> = Vec::new() =>
            option("tool", "RANKS:COMMAND").section(Launching).arity(Arity::Many),
            parsed::<RankTool>;

        /// Put the rank's number in front of each line of the program's output
        label: bool = false =>
            switch("label").section(Output).in_tune(Withheld),
            on;

        /// Send each rank's output and errors to a file, such as logs/{gpurun:rank}.txt
        log: Option<PathBuf> = None =>
            option("log", "PATTERN").section(Output).value_kind(ValueKind::NameOrPath).per_component()
                .in_tune(Withheld),
            log_pattern;

        /// Show what would be run, and run nothing
        dry_run: bool = false =>
            switch("dry-run").section(Output).in_tune(Withheld),
            on;
    }
}

/// The option of a run with this long name.
pub fn spec_of(name: &str) -> Option<&'static OptionSpec> {
    RunOptions::specs().find(|spec| spec.name == name)
}

/// The options that make sense for a program that is running already.
pub fn library_options() -> impl Iterator<Item = &'static OptionSpec> {
    Settings::specs().filter(|spec| spec.in_library)
}

/// Tells whether an option would take a value.
pub fn check_value(name: &str, value: &std::ffi::OsStr) -> Result<(), ValueError> {
    RunOptions::default().set(name, value).unwrap_or(Ok(()))
}

impl LaunchOptions {
    /// Whether they ask for ranks to be started.
    pub fn launches(&self) -> bool {
        self.ntasks.is_some()
            || self.nodes.or(self.ntasks_per_node).or(self.ranks_per_gpu).is_some()
    }
}

impl Settings {
    /// The GPUs that the job is limited to.
    pub fn gpu_ids(&self) -> Option<&GpuList> {
        self.gpu_ids.as_ref().filter(|list| !list.is_all())
    }

    /// The most jobs that these options allow on a GPU.
    pub fn most_jobs_per_gpu(&self) -> Option<usize> {
        if self.exclusive_gpu { Some(1) } else { self.jobs_per_gpu }
    }

    /// Whether any rank may get a GPU, which `-g 0` rules out.
    pub fn wants_gpus(&self) -> bool {
        self.gpus_per_rank != Some(GpusPerRank::Exactly(0))
    }

    /// Whether the rank with this local rank is meant to have a GPU.
    pub fn gives_gpu_to(&self, local_rank: usize) -> bool {
        let is_listed = match &self.gpu_ranks {
            GpuRanks::All => true,
            GpuRanks::Only(ranks) => ranks.contains(local_rank as u32),
        };
        is_listed && self.wants_gpus()
    }

    /// Whether `other` asks for the same cores, GPUs and GPU memory.
    pub fn has_shape_of(&self, other: &Settings) -> bool {
        (self.cores, self.gpus_per_rank, self.gpu_mem)
            == (other.cores, other.gpus_per_rank, other.gpu_mem)
    }

    /// How long the driver may take to answer.
    pub fn driver_timeout(&self) -> Duration {
        self.driver.driver_timeout
    }
}

impl DriverSettings {
    /// These, with the default for every other setting.
    pub fn settings(&self) -> Settings {
        Settings { driver: self.clone(), ..Settings::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> RunOptions {
        let mut options = RunOptions::default();
        assert_eq!(options.set(name, value.as_ref()), Some(Ok(())), "--{name}={value}");
        options
    }

    #[test]
    fn the_defaults_in_the_help_are_the_real_ones() {
        for spec in RunOptions::specs() {
            if let Some(default) = spec.default {
                assert_eq!(with(spec.name, default), RunOptions::default(), "{spec}");
            }
        }
    }

    #[test]
    fn every_choice_is_taken_in_each_spelling_and_case() {
        for spec in RunOptions::specs() {
            for choice in spec.choices.iter().flat_map(|list| list()) {
                for spelling in choice.spellings {
                    assert_eq!(
                        with(spec.name, &spelling.to_uppercase()),
                        with(spec.name, choice.name)
                    );
                }
            }
        }
        assert_eq!(with("mps", "Yes").settings.mps, MpsChoice::On);
        assert_eq!(
            check_value("mps", "2".as_ref()),
            Err(ValueError::Choice(vec!["off", "on", "auto"]))
        );
    }

    #[test]
    fn ranks_may_differ_only_in_options_that_do_not_shape_the_nodes_plan() {
        let differs = |name, value| {
            let spec = Settings::default().disagreement(&with(name, value).settings);
            spec.map(ToString::to_string)
        };
        assert_eq!(differs("smt", "off").as_deref(), Some("--smt"));
        assert_eq!(differs("bind", "deal").as_deref(), Some("--bind"));
        assert_eq!(differs("cores", "2"), None);
        assert_eq!(differs("gpu-ids", "1"), None);
    }
}
