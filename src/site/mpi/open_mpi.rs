//! Open MPI.

use std::path::Path;

use super::library::{MpiFamily, MpiLibrary, Soname};
use crate::options::MpiChoice;

pub static LIBRARY: MpiLibrary = MpiLibrary {
    name: "Open MPI",
    choice: MpiChoice::Openmpi,
    family: MpiFamily::OpenMpi,
    owns,
    ..MpiLibrary::USUAL
};

fn owns(soname: &Soname) -> bool {
    let is_main = soname.variant.is_none() && matches!(soname.version, ".20" | ".40");
    let is_fortran = matches!(soname.variant, Some("mpifh" | "usempif08"));
    soname.base == "libmpi" && (is_main || is_fortran)
}

/// Whether the library in this file has a client for Slurm's PMI. Version 4 keeps that in a plugin.
pub fn has_slurm_plugin(library: &Path) -> bool {
    let folders = ["openmpi", "openmpi3"].map(|name| library.with_file_name(name));
    folders.iter().any(|folder| folder.join("mca_pmix_s2.so").exists())
}
