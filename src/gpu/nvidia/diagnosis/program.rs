//! The CUDA libraries that a program loads.

use std::path::{Path, PathBuf};

use super::Machine;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::nvidia::{CudaVersion, cuda, driver};
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;
use crate::sys::{Env, file_name, loader};
use crate::units::counted;

/// The findings on a program with these libraries. `name` is its path, quoted for a shell.
pub fn examine(
    name: &str,
    linking: &Linking,
    libraries: &[Library],
    machine: &Machine,
) -> Vec<Finding> {
    let findings = [
        runtime(name, libraries, machine),
        libtorch(name, libraries),
        driver_in_rpath(name, linking, machine),
    ];
    findings.into_iter().flatten().collect()
}

/// A warning if the program cannot run with more `ranks` than `gpus`.
pub fn cannot_share(
    name: &str,
    libraries: &[Library],
    ranks: usize,
    gpus: usize,
) -> Option<Finding> {
    let nccl = linked(libraries, "libnccl.")?;
    let title = format!("{name} links NCCL, which fails when ranks share a GPU");
    let evidence = format!("{}, and {ranks} ranks for {}", nccl.name, counted(gpus, "GPU"));
    Some(
        Warning
            .of("nccl-shared", title)
            .seen(evidence)
            .fix(format!("gpurun --ranks-per-gpu 1 {name}")),
    )
}

/// The folders in which a toolkit may be installed.
pub fn toolkit_roots(env: &Env) -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(|name| env.path(name));
    named.chain([Path::new("/usr/local/cuda")]).map(Path::to_owned).collect()
}

fn linked<'a>(libraries: &'a [Library], stem: &str) -> Option<&'a Library> {
    libraries.iter().find(|library| library.name.starts_with(stem))
}

fn runtime(name: &str, libraries: &[Library], machine: &Machine) -> Option<Finding> {
    let library = linked(libraries, "libcudart.so.")?;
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

/// libtorch has a GPU only if its CUDA half is loaded, which nothing but the link makes happen.
fn libtorch(program: &str, libraries: &[Library]) -> Option<Finding> {
    let cpu_half = linked(libraries, "libtorch_cpu.so")?.path.as_ref()?;
    if linked(libraries, "libtorch_cuda").is_some() {
        return None;
    }
    let finding = Fault
        .of("libtorch-cpu", format!("{program} is linked only to the CPU part of libtorch"))
        .seen(format!("it loads {}, and no libtorch_cuda.so", quote(cpu_half)));
    Some(if cpu_half.with_file_name("libtorch_cuda.so").exists() {
        finding
            .seen("libtorch_cuda.so is in that folder, so the linker has dropped it")
            .fix("link again with -Wl,--no-as-needed -ltorch_cuda")
    } else {
        finding.fix("build it, and FTorch if it uses that, against a CUDA build of libtorch")
    })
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
