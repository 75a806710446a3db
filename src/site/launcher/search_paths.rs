//! Keeping the user's search paths through Open MPI.
//!
//! Open MPI puts its own folders first on the ranks' `PATH` and `LD_LIBRARY_PATH`, so
//! `/usr/bin/python3` would replace that of a virtual environment. Each path therefore travels in
//! a second variable too, from which the rank puts it back in front.

use std::env::{join_paths, split_paths};
use std::ffi::OsString;

use crate::sys::Env;
use crate::sys::command::Variable;

/// Each search path, and the variable that carries it.
const CARRIERS: [(&str, &str); 2] =
    [("PATH", "GPURUN_LAUNCH_PATH"), ("LD_LIBRARY_PATH", "GPURUN_LAUNCH_LIBRARY_PATH")];

/// The variables for mpirun to pass on, except for a path that the user's own arguments set.
pub fn saved(env: &Env, launcher_args: &[OsString]) -> Vec<Variable> {
    let is_set = |name: &str| {
        let assignment = format!("{name}=");
        launcher_args.iter().any(|arg| arg.to_string_lossy().starts_with(&assignment))
    };
    let paths = CARRIERS.into_iter().filter(|(name, _)| !is_set(name));
    paths
        .filter_map(|(name, carrier)| Some((carrier.into(), Some(env.raw(name)?.into()))))
        .collect()
}

/// The changes with which a rank undoes the launcher's. What that has added stays, at the end.
pub fn restored(env: &Env) -> Vec<Variable> {
    let mut variables = Vec::new();
    for (name, carrier) in CARRIERS {
        let Some(saved) = env.raw(carrier) else { continue };
        let mut folders: Vec<_> =
            if saved.is_empty() { Vec::new() } else { split_paths(saved).collect() };
        for folder in split_paths(env.raw(name).unwrap_or_default()) {
            if !folders.contains(&folder) && !folder.as_os_str().is_empty() {
                folders.push(folder);
            }
        }
        let path = join_paths(folders).unwrap_or(saved.into());
        variables.extend([(name.into(), Some(path)), (carrier.into(), None)]);
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_path_comes_first_again_and_the_launchers_folders_stay() {
        let env = Env::of(&[("PATH", "/mpi:/venv:/bin"), ("GPURUN_LAUNCH_PATH", "/venv:/bin")]);
        let expected =
            [("PATH".into(), Some("/venv:/bin:/mpi".into())), ("GPURUN_LAUNCH_PATH".into(), None)];
        assert_eq!(restored(&env), expected);
    }

    #[test]
    fn a_path_that_the_user_gives_mpirun_is_not_carried() {
        let env = Env::of(&[("PATH", "/bin")]);
        assert_eq!(saved(&env, &["-x".into(), "PATH=/other".into()]), []);
    }
}
