//! The MPI that one program uses, as it was built and installed.

use std::path::{Path, PathBuf};

use super::library::{MpiFamily, MpiLibrary};
use super::table::{by_soname, relative_in};
use super::{mpich, open_mpi};
use crate::sys::Env;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;

/// An MPI that a program uses.
#[derive(Clone, Debug)]
pub struct Mpi {
    pub implementation: &'static MpiLibrary,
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
    pub fn named(implementation: &'static MpiLibrary, bins: Vec<PathBuf>) -> Mpi {
        Mpi { implementation, bins, uses_orte: false, has_other_pmi: false, links_pmix: false }
    }

    /// The one among a program's libraries.
    pub fn linked(libraries: &[Library]) -> Option<Mpi> {
        let (by_name, library) =
            libraries.iter().find_map(|library| Some((by_soname(&library.name)?, library)))?;
        let links = |stem: &str| {
            let stems = libraries.iter().filter_map(|library| library.name.split_once(".so"));
            stems.map(|(own, _)| own).any(|own| own == stem)
        };
        let file = library.path.as_ref().and_then(|path| path.canonicalize().ok());
        // The library is in PREFIX/lib, or one folder further down.
        let prefixes = file.iter().flat_map(|file| file.ancestors().skip(2).take(2));
        let bins: Vec<PathBuf> = prefixes.map(|prefix| prefix.join("bin")).collect();
        let may_be_relative = *by_name == mpich::LIBRARY && !library.name.contains("mpich");
        let relative =
            if may_be_relative { bins.iter().find_map(|bin| relative_in(bin)) } else { None };
        let has_client = ["libpmi", "libpmi2", "libslurm"].into_iter().any(links)
            || (by_name.family == MpiFamily::Mpich && links("libpmix"));
        Some(Mpi {
            implementation: relative.unwrap_or(by_name),
            uses_orte: links("libopen-rte"),
            has_other_pmi: has_client || file.as_deref().is_some_and(open_mpi::has_slurm_plugin),
            links_pmix: links("libpmix"),
            bins,
        })
    }

    /// The one that a program or shared object loads.
    pub fn of_file(env: &Env, path: &Path) -> Option<Mpi> {
        Mpi::linked(&Linking::read(path)?.libraries(env, path))
    }

    pub fn family(&self) -> MpiFamily {
        self.implementation.family
    }

    /// Whether srun may serve it without its family's usual `--mpi` plugin.
    pub fn has_slurm_client(&self, env: &Env) -> bool {
        self.has_other_pmi
            || self.implementation.uses_sites_plugin
            || self.implementation.users_pmi(env).is_some()
    }

    /// Whether it is known to speak PMIx.
    pub fn has_pmix_client(&self, env: &Env) -> bool {
        self.links_pmix
            || self.implementation.users_pmi(env).is_some_and(|library| library.contains("pmix"))
    }

    /// Whether the other family's mpirun may serve it.
    pub fn has_foreign_client(&self, env: &Env) -> bool {
        self.has_other_pmi || self.has_pmix_client(env)
    }
}
