//! All the MPI libraries that gpurun knows.

use std::path::Path;

use super::library::{MpiLibrary, Soname};
use super::{cray, intel, mpich, mvapich, open_mpi};
use crate::options::MpiChoice;

/// MPICH's relatives come before it, since it would own some of their names too.
static LIBRARIES: [&MpiLibrary; 5] =
    [&cray::LIBRARY, &intel::LIBRARY, &mvapich::LIBRARY, &mpich::LIBRARY, &open_mpi::LIBRARY];

/// The one that `--mpi` names; `None` for `--mpi none`.
pub fn by_choice(choice: MpiChoice) -> Option<&'static MpiLibrary> {
    LIBRARIES.into_iter().find(|library| library.choice == choice)
}

/// The one that a shared library of this name belongs to.
pub fn by_soname(name: &str) -> Option<&'static MpiLibrary> {
    let soname = Soname::parse(name)?;
    LIBRARIES.into_iter().find(|library| (library.owns)(&soname))
}

/// The relative of MPICH whose commands are in the folder `bin`.
pub fn relative_in(bin: &Path) -> Option<&'static MpiLibrary> {
    LIBRARIES.into_iter().find(|library| library.marks.iter().any(|file| bin.join(file).exists()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_their_sonames() {
        for (soname, expected) in [
            ("libmpi.so.40", Some(&open_mpi::LIBRARY)),
            ("libmpi_usempif08.so.40", Some(&open_mpi::LIBRARY)),
            ("libmpichfort.so.12", Some(&mpich::LIBRARY)),
            ("libmpi.so.0", Some(&mvapich::LIBRARY)),
            ("libmpi_cray.so.12", Some(&cray::LIBRARY)),
            ("libmpifort_gnu_123.so.12", Some(&cray::LIBRARY)),
            ("libmpi_gtl_cuda.so.0", None),
            ("libmpi_abi.so.1", None),
        ] {
            assert_eq!(by_soname(soname), expected, "{soname}");
        }
    }

    #[test]
    fn every_value_of_the_option_but_none_has_its_library() {
        for &choice in <MpiChoice as strum::VariantArray>::VARIANTS {
            assert_eq!(by_choice(choice).is_none(), choice == MpiChoice::None, "{choice:?}");
        }
    }
}
