//! The MPI libraries, and how to tell them apart.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::options::MpiChoice;
use crate::sys::Env;
use crate::sys::command::Variable;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;

impl MpiChoice {
    pub fn implementation(self) -> Option<Implementation> {
        match self {
            MpiChoice::Openmpi => Some(Implementation::OpenMpi),
            MpiChoice::Mpich => Some(Implementation::Mpich),
            MpiChoice::Intel => Some(Implementation::Intel),
            MpiChoice::Mvapich => Some(Implementation::Mvapich),
            MpiChoice::Cray => Some(Implementation::Cray),
            MpiChoice::None => None,
        }
    }
}

/// The two families of MPI. Each one's programs form a world only under its own launchers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Implementation {
    OpenMpi,
    Mpich,
    Intel,
    Mvapich,
    Cray,
}

impl fmt::Display for Implementation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Implementation::OpenMpi => "Open MPI",
            Implementation::Mpich => "MPICH",
            Implementation::Intel => "Intel MPI",
            Implementation::Mvapich => "MVAPICH",
            Implementation::Cray => "Cray MPICH",
        })
    }
}

/// Cray's libraries are named after the compiler, as in `libmpi_gnu_123.so.12`.
const CRAY_COMPILERS: [&str; 7] = ["cray", "gnu", "intel", "nvidia", "nvhpc", "amd", "aocc"];

impl Implementation {
    pub fn family(self) -> Family {
        if self == Implementation::OpenMpi { Family::OpenMpi } else { Family::Mpich }
    }

    fn of_soname(soname: &str) -> Option<Implementation> {
        let (stem, version) = soname.split_once(".so")?;
        let mut parts = stem.split('_');
        match (parts.next()?, parts.next(), version) {
            ("libmpi" | "libmpifort" | "libmpich", Some(compiler), _)
                if CRAY_COMPILERS.contains(&compiler) =>
            {
                Some(Implementation::Cray)
            }
            ("libmpi" | "libmpifort", None, ".0") => Some(Implementation::Mvapich),
            ("libmpi", None, ".12") | ("libmpich" | "libmpichfort" | "libmpifort", None, _) => {
                Some(Implementation::Mpich)
            }
            ("libmpi", None, ".20" | ".40") | ("libmpi", Some("mpifh" | "usempif08"), _) => {
                Some(Implementation::OpenMpi)
            }
            _ => None,
        }
    }

    /// The relative of MPICH whose commands are in the folder `bin`. Their libraries have its name.
    pub fn relative_in(bin: &Path) -> Option<Implementation> {
        let signs = [
            ("hydra_bstrap_proxy", Implementation::Intel),
            ("mpirun_rsh", Implementation::Mvapich),
            ("../lib/libmpi.so.0", Implementation::Mvapich),
        ];
        signs.into_iter().find(|(file, _)| bin.join(file).exists()).map(|(_, found)| found)
    }

    /// The variables that stop it from pinning ranks, unless the user has set them.
    pub fn pinning_off(self, env: &Env) -> Vec<Variable> {
        let settings: &[(&str, &str)] = match self {
            Implementation::Intel => &[("I_MPI_PIN", "off")],
            Implementation::Mvapich => &[("MV2_ENABLE_AFFINITY", "0")],
            _ => &[],
        };
        let open = settings.iter().filter(|(name, _)| !env.has(name));
        open.map(|&(name, value)| (name.into(), Some(value.into()))).collect()
    }
}

/// An MPI that a program uses.
#[derive(Clone, Debug)]
pub struct Mpi {
    pub implementation: Implementation,
    /// The folders in which its own mpirun may be.
    pub bins: Vec<PathBuf>,
    /// Whether it is known to be Open MPI before version 5.
    pub uses_orte: bool,
    /// Whether it has a client for process managers besides its family's own.
    has_other_pmi: bool,
    /// Whether it links PMIx's library.
    links_pmix: bool,
}

impl Mpi {
    /// One that is known only by name.
    pub fn named(implementation: Implementation, bins: Vec<PathBuf>) -> Mpi {
        Mpi { implementation, bins, uses_orte: false, has_other_pmi: false, links_pmix: false }
    }

    /// The one among a program's libraries.
    pub fn linked(libraries: &[Library]) -> Option<Mpi> {
        let (by_name, library) = libraries
            .iter()
            .find_map(|library| Some((Implementation::of_soname(&library.name)?, library)))?;
        let links = |stem: &str| {
            let stems = libraries.iter().filter_map(|library| library.name.split_once(".so"));
            stems.map(|(own, _)| own).any(|own| own == stem)
        };
        let file = library.path.as_ref().and_then(|path| path.canonicalize().ok());
        // The library is in PREFIX/lib, or one folder further down.
        let prefixes = file.iter().flat_map(|file| file.ancestors().skip(2).take(2));
        let bins: Vec<PathBuf> = prefixes.map(|prefix| prefix.join("bin")).collect();
        let is_mpich_name = by_name == Implementation::Mpich && !library.name.contains("mpich");
        let relative = bins.iter().find_map(|bin| Implementation::relative_in(bin));
        // Open MPI 4 keeps its clients for Slurm's PMI in plugins.
        let has_plugin = |file: &PathBuf| {
            let folders = ["openmpi", "openmpi3"].map(|name| file.with_file_name(name));
            folders.iter().any(|folder| folder.join("mca_pmix_s2.so").exists())
        };
        let has_client = ["libpmi", "libpmi2", "libslurm"].into_iter().any(links)
            || (by_name.family() == Family::Mpich && links("libpmix"));
        Some(Mpi {
            implementation: relative.filter(|_| is_mpich_name).unwrap_or(by_name),
            uses_orte: links("libopen-rte"),
            has_other_pmi: has_client || file.as_ref().is_some_and(has_plugin),
            links_pmix: links("libpmix"),
            bins,
        })
    }

    /// The one that a program or shared object loads.
    pub fn of_file(env: &Env, path: &Path) -> Option<Mpi> {
        Mpi::linked(&Linking::read(path)?.libraries(env, path))
    }

    pub fn family(&self) -> Family {
        self.implementation.family()
    }

    /// The PMI library that Intel MPI is told to load. No other MPI reads that variable.
    fn intels_pmi<'a>(&self, env: &'a Env) -> Option<&'a str> {
        env.text("I_MPI_PMI_LIBRARY").filter(|_| self.implementation == Implementation::Intel)
    }

    /// Whether srun may serve it without its family's usual `--mpi` plugin.
    pub fn has_slurm_client(&self, env: &Env) -> bool {
        let is_cray = self.implementation == Implementation::Cray;
        self.has_other_pmi || is_cray || self.intels_pmi(env).is_some()
    }

    /// Whether it is known to speak PMIx.
    pub fn has_pmix_client(&self, env: &Env) -> bool {
        self.links_pmix || self.intels_pmi(env).is_some_and(|library| library.contains("pmix"))
    }

    /// Whether the other family's mpirun may serve it.
    pub fn has_foreign_client(&self, env: &Env) -> bool {
        self.has_other_pmi || self.has_pmix_client(env)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_their_sonames() {
        for (soname, expected) in [
            ("libmpi.so.40", Some(Implementation::OpenMpi)),
            ("libmpi_usempif08.so.40", Some(Implementation::OpenMpi)),
            ("libmpichfort.so.12", Some(Implementation::Mpich)),
            ("libmpi.so.0", Some(Implementation::Mvapich)),
            ("libmpi_cray.so.12", Some(Implementation::Cray)),
            ("libmpifort_gnu_123.so.12", Some(Implementation::Cray)),
            ("libmpi_gtl_cuda.so.0", None),
            ("libmpi_abi.so.1", None),
        ] {
            assert_eq!(Implementation::of_soname(soname), expected, "{soname}");
        }
    }
}
