//! All that gpurun knows about particular programs. A new one is a row here.

/// A program or framework that chooses a GPU or a thread count in a way of its own.
pub struct Program {
    /// How the names of its executables start. With none, any command may hold it.
    pub names: &'static [&'static str],
    /// The variable that tells it its GPU.
    pub variable: Option<DeviceVariable>,
    /// Variables that would change the meaning of that one.
    pub conflicting: &'static [&'static str],
    /// Its own options that choose GPUs. With any of them, gpurun leaves the variable out.
    pub device_options: &'static [(&'static str, Devices)],
    /// Its own options that set a number of threads. With any of them, gpurun sets none.
    pub thread_options: &'static [(&'static str, Threads)],
    /// Commands under which `OMP_NUM_THREADS` does harm even without such an option.
    pub counts_threads_itself: &'static [&'static str],
    /// The subcommand in which those count the machine's CPUs, and not the ones in their mask.
    pub ignores_mask_in: Option<&'static str>,
    /// An option with which it pins its threads, whatever its CPU mask.
    pub pin_option: Option<&'static str>,
}

pub struct DeviceVariable {
    pub name: &'static str,
    pub form: Form,
    /// Builds that fail unless the variable is left out.
    pub harms: Option<Build>,
}

/// What a variable holds.
#[derive(Clone, Copy)]
pub enum Form {
    /// The rank's first device.
    First,
    /// All its devices, separated by commas.
    List,
    /// The same as GROMACS reads it, and only if the mask shows other GPUs too.
    GromacsList,
}

#[derive(Clone, Copy)]
pub enum Build {
    /// GROMACS without GPU support refuses every device number.
    GromacsWithoutGpu,
    /// To GCC's runtime without offloaded code, the host is device 0 and there is no other.
    GccWithoutOffload,
}

/// What follows an option that chooses GPUs.
#[derive(Clone, Copy)]
pub enum Devices {
    /// Nothing: it turns the GPU off.
    None,
    /// One device number.
    One,
    /// Device numbers: one digit each, or separated by commas.
    Digits,
    /// How many GPUs the node's ranks are to use.
    Count,
}

/// What the number after an option counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    /// All the threads of the process.
    Total,
    /// The ranks that the program runs as threads of one process.
    Ranks,
    /// The threads of each of its ranks, like `OMP_NUM_THREADS`.
    PerRank,
    /// Only some of them.
    Part,
}

const ANY: Program = Program {
    names: &[],
    variable: None,
    conflicting: &[],
    device_options: &[],
    thread_options: &[],
    counts_threads_itself: &[],
    ignores_mask_in: None,
    pin_option: None,
};

const fn variable(name: &'static str, form: Form, harms: Option<Build>) -> Option<DeviceVariable> {
    Some(DeviceVariable { name, form, harms })
}

pub const PROGRAMS: [Program; 7] = [
    // GROMACS. With thread-MPI, each of its ranks takes all of OMP_NUM_THREADS, and on a GPU that
    // variable is a fatal error unless -ntmpi is given too.
    Program {
        names: &["gmx", "mdrun"],
        variable: variable("GMX_GPU_ID", Form::GromacsList, Some(Build::GromacsWithoutGpu)),
        device_options: &[
            ("-gpu_id", Devices::Digits),
            ("-gputasks", Devices::Digits),
            ("-nb cpu", Devices::None),
        ],
        thread_options: &[
            ("-nt", Threads::Total),
            ("-ntmpi", Threads::Ranks),
            ("-ntomp", Threads::PerRank),
            ("-ntomp_pme", Threads::Part),
        ],
        counts_threads_itself: &["gmx", "gmx_d"],
        ignores_mask_in: Some("mdrun"),
        pin_option: Some("-pin on"),
        ..ANY
    },
    // LAMMPS, which gives local rank R the device R modulo the count.
    Program {
        names: &["lmp"],
        device_options: &[
            ("-k on g", Devices::Count),
            ("-kokkos on g", Devices::Count),
            ("-k on t * g", Devices::Count),
            ("-kokkos on t * g", Devices::Count),
            ("-k on gpus", Devices::Count),
            ("-kokkos on gpus", Devices::Count),
            ("-k on threads * gpus", Devices::Count),
            ("-k on d", Devices::One),
            ("-k on device", Devices::One),
            ("-pk gpu * gpuID", Devices::One),
            ("-pk gpu", Devices::Count),
            ("-package gpu", Devices::Count),
        ],
        ..ANY
    },
    // Kokkos, which would count its id within KOKKOS_VISIBLE_DEVICES.
    Program {
        variable: variable("KOKKOS_DEVICE_ID", Form::First, None),
        conflicting: &["KOKKOS_VISIBLE_DEVICES"],
        device_options: &[
            ("--kokkos-device-id", Devices::One),
            ("--kokkos-num-devices", Devices::Count),
        ],
        ..ANY
    },
    // PETSc
    Program {
        device_options: &[
            ("-device_select_cuda", Devices::One),
            ("-device_select_hip", Devices::One),
            ("-device_select_sycl", Devices::One),
        ],
        ..ANY
    },
    // JAX
    Program { variable: variable("JAX_LOCAL_DEVICE_IDS", Form::List, None), ..ANY },
    // OpenACC
    Program {
        variable: variable("ACC_DEVICE_NUM", Form::First, Some(Build::GccWithoutOffload)),
        ..ANY
    },
    // OpenMP offload
    Program {
        variable: variable("OMP_DEFAULT_DEVICE", Form::First, Some(Build::GccWithoutOffload)),
        ..ANY
    },
];
