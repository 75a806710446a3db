//! The CUDA libraries that a program loads.

use std::path::{Path, PathBuf};

use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note};
use crate::gpu::diagnosis::{Machine, ProgramFiles};
use crate::gpu::nvidia::{CudaVersion, cuda, driver};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;
use crate::sys::{Env, file_name, loader};

/// The findings on a program.
pub fn examine(program: &ProgramFiles, machine: &Machine) -> Vec<Finding> {
    let findings = [
        runtime(program, machine),
        program.cpu_only_libtorch("cuda", "CUDA"),
        driver_in_rpath(&program.name, program.linking, machine),
    ];
    findings.into_iter().flatten().collect()
}

/// The folders in which a toolkit may be installed.
pub fn toolkit_roots(env: &Env) -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(|name| env.path(name));
    named.chain([Path::new("/usr/local/cuda")]).map(Path::to_owned).collect()
}

fn runtime(program: &ProgramFiles, machine: &Machine) -> Option<Finding> {
    let (name, library) = (&program.name, program.linked("libcudart.so.")?);
    let version = runtime_version(library)?;
    let Some(finding) = machine.too_old_for("runtime-newer", name, version) else {
        return Some(Note.of("runtime", format!("{name} uses the CUDA {version} runtime")));
    };
    let major = machine.cuda?.major;
    let fix = format!("rebuild with CUDA {major}, or ask an administrator for a newer driver");
    Some(finding.seen(format!("it links {}", library.name)).fix(fix))
}

fn driver_in_rpath(name: &str, linking: &Linking, machine: &Machine) -> Option<Finding> {
    let mut files = linking.rpath.iter().map(|folder| folder.join(cuda::LIBRARY));
    let file = files.find(|file| loader::is_loadable(file))?.canonicalize().ok()?;
    let versions = driver::version_of(&file).zip(machine.driver.as_deref());
    let is_other_version = versions.is_some_and(|(own, module)| own != module);
    if !is_other_version && !driver::is_stub(&file) {
        return None;
    }
    let title = format!("the DT_RPATH of {name} leads to a libcuda that is not the driver's");
    let fix = format!("patchelf --remove-rpath {name}  # or link with -Wl,--enable-new-dtags");
    Some(Fault.of("rpath-driver", title).seen(quote(file)).fix(fix))
}

/// From the real file's name where there is one, `libcudart.so.12.9.79`, else from the soname.
fn runtime_version(library: &Library) -> Option<CudaVersion> {
    let real = library
        .path
        .as_ref()
        .and_then(|path| path.canonicalize().ok())
        .map(|path| file_name(&path));
    real.iter()
        .chain([&library.name])
        .find_map(|name| name.strip_prefix("libcudart.so.")?.parse().ok())
}
