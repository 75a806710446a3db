//! Which MPI a program speaks, and whether a launcher can make one world of its ranks.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Launcher;
use super::mpirun::Mpirun;
use crate::fault::Fault;
use crate::sys::command::{self, quote};
use crate::sys::elf::{Library, Linking};
use crate::sys::process::Process;
use crate::sys::var;

/// `--mpi`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize,
)]
pub enum MpiChoice {
    /// Open MPI
    Openmpi,
    /// MPICH and its relatives (Intel MPI, MVAPICH)
    Mpich,
    /// None: the ranks are separate processes, as in a task farm
    None,
}

/// The two families of MPI. Each one's programs form a world only under its own launcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Family::OpenMpi { "Open MPI" } else { "MPICH" })
    }
}

/// An MPI that a program uses.
#[derive(Clone, Debug)]
pub struct Mpi {
    pub(super) family: Family,
    /// Where its library is.
    pub(super) library: Option<PathBuf>,
    /// Whether it is Open MPI before version 5; `None` if the program does not show.
    pub(super) uses_orte: Option<bool>,
    /// Whether it has a client for process managers besides its family's own.
    pub(super) has_other_pmi: bool,
}

/// What is known of a program's MPI.
#[derive(Clone, Debug)]
pub enum Flavour {
    /// It has none.
    None,
    /// It may load or start anything, as an interpreter or a container command does.
    Unknown,
    /// It has this one.
    Known(Mpi),
}

fn family(soname: &str) -> Option<Family> {
    match soname.split_once(".so")? {
        ("libmpi", ".12") | ("libmpich" | "libmpichfort" | "libmpifort", _) => Some(Family::Mpich),
        ("libmpi", ".20" | ".40") | ("libmpi_mpifh" | "libmpi_usempif08", _) => {
            Some(Family::OpenMpi)
        }
        _ => None,
    }
}

fn is_basic(soname: &str) -> bool {
    let basic = [
        "libc",
        "libm",
        "libdl",
        "librt",
        "libpthread",
        "libgcc_s",
        "libstdc++",
        "libgfortran",
        "libquadmath",
        "libgomp",
    ];
    soname.starts_with("ld-linux")
        || soname.split_once(".so").is_some_and(|(stem, _)| basic.contains(&stem))
}

impl Mpi {
    fn linked(libraries: &[Library]) -> Option<Mpi> {
        let (family, library) = libraries
            .iter()
            .find_map(|library| Some((family(&library.name)?, library.path.clone())))?;
        let links = |stem: &str| {
            libraries
                .iter()
                .any(|library| library.name.split_once(".so").is_some_and(|(own, _)| own == stem))
        };
        // Open MPI 4 keeps its clients for Slurm's PMI in plugins.
        let folder =
            library.as_ref().and_then(|library| library.canonicalize().ok()).unwrap_or_default();
        let has_plugin = ["openmpi", "openmpi3"]
            .iter()
            .any(|plugins| folder.with_file_name(plugins).join("mca_pmix_s2.so").exists());
        let has_client = ["libpmi", "libpmi2", "libslurm"].into_iter().any(links)
            || (family == Family::Mpich && links("libpmix"));
        let has_other_pmi = has_plugin || has_client || var("I_MPI_PMI_LIBRARY").is_some();
        Some(Mpi {
            family,
            uses_orte: library.as_ref().map(|_| links("libopen-rte")),
            library,
            has_other_pmi,
        })
    }
}

impl Flavour {
    /// Reads it from an executable and the libraries that it loads.
    pub fn of(program: &Path) -> Flavour {
        let Some(linking) = Linking::read(program).filter(|linking| linking.loader.is_some())
        else {
            return Flavour::Unknown;
        };
        if linking.needed.iter().all(|name| is_basic(name)) {
            return if linking.runs_other_code() { Flavour::Unknown } else { Flavour::None };
        }
        Mpi::linked(&linking.libraries(program)).map_or(Flavour::Unknown, Flavour::Known)
    }

    /// The flavour of a whole command, which may be `time ./solver`, and of what `--mpi` says.
    pub fn of_command(
        program: &Path,
        args: &[OsString],
        said: Option<MpiChoice>,
    ) -> Result<Flavour, Fault> {
        let family = match said {
            Some(MpiChoice::None) => return Ok(Flavour::None),
            Some(MpiChoice::Openmpi) => Some(Family::OpenMpi),
            Some(MpiChoice::Mpich) => Some(Family::Mpich),
            None => None,
        };
        let mut read = Flavour::of(program);
        if let Flavour::Unknown = read {
            let executables = args.iter().take(16).filter_map(command::find);
            read = executables
                .map(|path| Flavour::of(&path))
                .find(|f| matches!(f, Flavour::Known(_)))
                .unwrap_or(read);
        }
        match (read, family) {
            (Flavour::Known(mpi), Some(family)) if mpi.family != family => {
                Err(Fault::usage(format!(
                    "--mpi names {family}, but the program links {}; drop the option",
                    mpi.family
                )))
            }
            (Flavour::None | Flavour::Unknown, Some(family)) => Ok(Flavour::Known(Mpi {
                family,
                library: None,
                uses_orte: None,
                has_other_pmi: false,
            })),
            (read, _) => Ok(read),
        }
    }
}

/// Refuses ranks that would certainly each start a world of their own, or fail in `MPI_Init`.
pub fn check_one_world(
    program: &Path,
    said: Option<MpiChoice>,
    launcher: Launcher,
    launcher_pid: Option<u32>,
    size: usize,
) -> Result<(), Fault> {
    let flavour = Flavour::of_command(program, &[], said)?;
    let Flavour::Known(mpi) = &flavour else { return Ok(()) };
    let offers_pmi = var("PMI_FD").or(var("PMI_PORT")).is_some();
    let under_prrte = launcher_pid
        .and_then(Process::read)
        .is_some_and(|process| process.name.starts_with("prte"));
    let speaks = match (mpi.family, launcher) {
        (_, Launcher::Torchrun | Launcher::Local) => false,
        (_, Launcher::Flux | Launcher::Pals | Launcher::Mvapich) => true,
        (Family::OpenMpi, Launcher::OpenMpi) => !(under_prrte && mpi.uses_orte == Some(true)),
        (Family::OpenMpi, Launcher::Hydra) => false,
        (Family::OpenMpi, Launcher::Srun) => mpi.has_other_pmi || var("PMIX_RANK").is_some(),
        (Family::Mpich, Launcher::OpenMpi) => mpi.has_other_pmi,
        (Family::Mpich, Launcher::Hydra) => true,
        (Family::Mpich, Launcher::Srun) => mpi.has_other_pmi || offers_pmi,
    };
    if speaks {
        return Ok(());
    }
    let right = match (launcher, Mpirun::find(&flavour)) {
        (Launcher::Srun, _) => format!("srun --mpi={}", super::slurm::plugin(mpi.family)),
        (_, Some(mpirun)) => quote(&mpirun.path),
        (_, None) => format!("the mpirun of {}", mpi.family),
    };
    Err(Fault::failed(format!(
        "{} uses {}, which this launcher does not speak, so its {size} ranks would not form one job; \
         use {right} or gpurun -n {size} (--mpi none runs them separately)",
        quote(program),
        mpi.family
    )))
}
