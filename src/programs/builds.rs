//! Telling from its files that a program was built without GPU support.

use std::path::{Path, PathBuf};

use super::table::Build;
use crate::sys::elf::Linking;
use crate::sys::{Env, file_name, list_dir};

/// What GROMACS links for AMD's and Intel's GPUs: HIP, or one of SYCL's implementations.
const OTHER_RUNTIMES: [&str; 4] = ["libamdhip64.", "libsycl.", "libacpp-rt.", "libhipSYCL-rt."];

impl Build {
    /// Whether an executable is shown to be such a build. What cannot be read is taken not to be one.
    pub fn describes(self, env: &Env, program: &Path) -> bool {
        match self {
            Build::GromacsWithoutGpu => is_gromacs_without_gpu(env, program),
            Build::GccWithoutOffload => is_gcc_without_offload(env, program),
        }
    }
}

/// The code for devices may be in the program or in one of its libraries.
fn is_gcc_without_offload(env: &Env, program: &Path) -> bool {
    let Some(linking) = Linking::read(program) else { return false };
    let libraries = linking.libraries(env, program);
    if !libraries.iter().any(|library| library.name.starts_with("libgomp.")) {
        return false;
    }
    let libraries = libraries.iter().filter_map(|library| Linking::read(library.path.as_ref()?));
    let imports: Vec<String> = libraries.chain([linking]).flat_map(|file| file.imports).collect();
    let calls = |prefix| imports.iter().any(|name| name.starts_with(prefix));
    ["GOMP_target", "GOACC_", "omp_target_", "acc_"].into_iter().any(calls)
        && !calls("GOMP_offload_register")
}

fn is_gromacs_without_gpu(env: &Env, program: &Path) -> bool {
    let mut files = match Linking::read(program) {
        Some(linking) => {
            linking.libraries(env, program).into_iter().filter_map(|l| l.path).collect()
        }
        None => installed_with(program),
    };
    files.retain(|file| file_name(file).starts_with("libgromacs"));
    let is_runtime = |name: &String| OTHER_RUNTIMES.iter().any(|stem| name.starts_with(stem));
    let has_gpu_code = |file: &PathBuf| {
        Linking::read(file)
            .is_some_and(|library| library.has_cuda_code || library.needed.iter().any(is_runtime))
    };
    !files.is_empty() && !files.iter().any(has_gpu_code)
}

/// conda's `gmx` is a script that picks one of several builds, whose libraries are in `lib.NAME`.
fn installed_with(script: &Path) -> Vec<PathBuf> {
    let script = script.canonicalize().unwrap_or_default();
    let folders = script.ancestors().nth(2).map(list_dir).unwrap_or_default();
    folders.into_iter().filter(|dir| file_name(dir).starts_with("lib")).flat_map(list_dir).collect()
}
