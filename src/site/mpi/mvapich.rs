//! MVAPICH.

use super::library::{MpiLibrary, Soname};
use crate::options::MpiChoice;

pub static LIBRARY: MpiLibrary = MpiLibrary {
    name: "MVAPICH",
    choice: MpiChoice::Mvapich,
    owns,
    marks: &["mpirun_rsh", "../lib/libmpi.so.0"],
    pinning_off: &[("MV2_ENABLE_AFFINITY", "0")],
    ..MpiLibrary::USUAL
};

fn owns(soname: &Soname) -> bool {
    matches!(soname.base, "libmpi" | "libmpifort")
        && soname.variant.is_none()
        && soname.version == ".0"
}
