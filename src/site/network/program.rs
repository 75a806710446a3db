//! Which libraries a command will reach the network through, as far as can be told before it runs.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::options::MpiChoice;
use crate::programs::Mentions;
use crate::site::mpi::Mpi;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;
use crate::sys::{Env, file_name, loader};

/// How the names start of programs that run code which gpurun cannot see.
const OPAQUE_PROGRAMS: &str = "python torchrun deepspeed julia apptainer singularity shifter \
    podman docker enroot sarus ch-run";
/// How the names start of NCCL, its relatives, and what can load them.
const NCCL_LIBRARIES: [&str; 5] = ["libnccl", "librccl", "libnvshmem", "libtorch", "libpython"];
/// The plugin through which NCCL uses libfabric.
const NCCL_PLUGINS: [&str; 3] = ["libnccl-net.so", "libnccl-net-ofi.so", "librccl-net.so"];

/// What one command uses.
pub struct NetworkUse {
    /// Whether it is known to use another MPI than Cray's.
    pub has_other_mpi: bool,
    /// Why it may use NCCL, as a clause for the user.
    pub sign_of_nccl: Option<String>,
}

impl NetworkUse {
    /// Looks at `program`, and at the scripts and programs that `command` mentions.
    pub fn of(
        env: &Env,
        program: &Path,
        command: &[OsString],
        mpi: Option<MpiChoice>,
    ) -> NetworkUse {
        let mentions = Mentions::of(env, program, command);
        let files: BTreeSet<PathBuf> = mentions.executables().chain([program.to_owned()]).collect();
        let libraries_of = |file: &PathBuf| Some(Linking::read(file)?.libraries(env, file));
        let libraries: Vec<Library> = files.iter().filter_map(libraries_of).flatten().collect();
        let linked = Mpi::linked(&libraries).map(|mpi| mpi.implementation.choice);

        let program_name = file_name(program);
        let is_opaque = |name: &&str| {
            OPAQUE_PROGRAMS.split_whitespace().any(|start| name.starts_with(start))
                || name.ends_with(".py")
                || ["nccl", "rccl"].iter().any(|word| name.to_ascii_lowercase().contains(word))
        };
        let is_nccl =
            |library: &&Library| NCCL_LIBRARIES.iter().any(|start| library.name.starts_with(start));
        let sign_of_nccl = if let Some(library) = libraries.iter().find(is_nccl) {
            Some(format!("the program links {}", library.name))
        } else if let Some(name) = mentions.names().chain([program_name.as_str()]).find(is_opaque) {
            Some(format!("the command has {name}"))
        } else if linked.is_none() {
            sign_in_surroundings(env)
        } else {
            None
        };
        let has_other_mpi = match mpi.or(linked) {
            None | Some(MpiChoice::Cray) => false,
            // Cray MPICH also comes under MPICH's own library names.
            Some(MpiChoice::Mpich | MpiChoice::Intel) => !env.has("CRAY_MPICH_DIR"),
            Some(_) => true,
        };
        NetworkUse { has_other_mpi, sign_of_nccl }
    }
}

/// For a command whose real program was not found.
fn sign_in_surroundings(env: &Env) -> Option<String> {
    let mut names = env.iter().map(|(name, _)| name.to_string_lossy());
    if let Some(name) = names.find(|name| name.contains("NCCL_") || name.starts_with("RCCL_")) {
        return Some(format!("{name} is set"));
    }
    let plugin = NCCL_PLUGINS.into_iter().find(|plugin| loader::resolve(env, plugin).is_some())?;
    Some(format!("its plugin {plugin} is installed"))
}
