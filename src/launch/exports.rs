//! The variables that go with the ranks to the hosts of `--host` and `--hostfile`.

use crate::gpu::mask;
use crate::site::mpi::Flavour;
use crate::sys::Env;
use crate::sys::command::is_variable_name;

/// Variables that describe this host or this login, or that travel in another way.
const NOT_EXPORTED: [&str; 10] = [
    "_",
    "HOSTNAME",
    "HOST",
    "DISPLAY",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "TMPDIR",
    "PATH",
    "LD_LIBRARY_PATH",
];
const NOT_EXPORTED_PREFIXES: [&str; 5] = ["SSH_", "XDG_RUNTIME", "DBUS_", "OMPI_", "PMIX_"];

/// An MPI program gets what its own mpirun gives it, and the user's choice of GPUs. Any other
/// program only borrows an mpirun, and gets what it would have had on this host.
pub fn names(env: &Env, flavour: &Flavour) -> Vec<String> {
    let is_exported = |name: &&str| {
        if let Flavour::Known(_) = flavour {
            return mask::VARIABLES.contains(name);
        }
        is_variable_name(name.as_bytes())
            && !NOT_EXPORTED.contains(name)
            && !NOT_EXPORTED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    env.iter().filter_map(|(name, _)| name.to_str()).filter(is_exported).map(String::from).collect()
}
