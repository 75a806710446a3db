//! MPICH.

use super::library::{MpiLibrary, Soname};
use crate::options::MpiChoice;

pub static LIBRARY: MpiLibrary =
    MpiLibrary { name: "MPICH", choice: MpiChoice::Mpich, owns, ..MpiLibrary::USUAL };

fn owns(soname: &Soname) -> bool {
    let is_main = soname.base == "libmpi" && soname.version == ".12";
    let is_other = matches!(soname.base, "libmpich" | "libmpichfort" | "libmpifort");
    soname.variant.is_none() && (is_main || is_other)
}
