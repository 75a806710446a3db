//! Cray MPICH.

use super::library::{MpiLibrary, Soname};
use crate::options::MpiChoice;

pub static LIBRARY: MpiLibrary = MpiLibrary {
    name: "Cray MPICH",
    choice: MpiChoice::Cray,
    owns,
    uses_sites_plugin: true,
    ..MpiLibrary::USUAL
};

/// Its libraries are named after the compiler, as in `libmpi_gnu_123.so.12`.
const COMPILERS: [&str; 7] = ["cray", "gnu", "intel", "nvidia", "nvhpc", "amd", "aocc"];

fn owns(soname: &Soname) -> bool {
    matches!(soname.base, "libmpi" | "libmpifort" | "libmpich")
        && soname.variant.is_some_and(|variant| COMPILERS.contains(&variant))
}
