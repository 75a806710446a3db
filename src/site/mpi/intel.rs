//! Intel MPI. Its libraries are named like MPICH's.

use super::library::MpiLibrary;
use crate::options::MpiChoice;

pub static LIBRARY: MpiLibrary = MpiLibrary {
    name: "Intel MPI",
    choice: MpiChoice::Intel,
    marks: &["hydra_bstrap_proxy"],
    pinning_off: &[("I_MPI_PIN", "off")],
    pmi_variable: Some("I_MPI_PMI_LIBRARY"),
    // By default it works out the ranks' nodes itself, and gets uneven layouts wrong.
    under_srun: &[("I_MPI_NODEMAP_ALGORITHM", "pmi_process_mapping")],
    ..MpiLibrary::USUAL
};
