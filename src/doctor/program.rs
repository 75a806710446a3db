//! The program: its libraries, its CUDA runtime and its MPI.

use std::path::Path;

use super::{Machine, Question};
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note, Warning};
use crate::gpu::nvidia::{CudaVersion, cuda, driver};
use crate::launch;
use crate::site::scheduler;
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;
use crate::sys::{Env, file_name, loader};

pub fn examine(path: &Path, question: &Question, machine: &Machine) -> Vec<Finding> {
    let Some(linking) = Linking::read(path) else { return Vec::new() };
    let (name, libraries) = (quote(path), linking.libraries(question.env, path));
    let linked = |stem: &str| libraries.iter().find(|library| library.name.starts_with(stem));
    let mut findings = Vec::new();

    let missing: Vec<&str> = libraries
        .iter()
        .filter(|library| library.path.is_none())
        .map(|library| library.name.as_str())
        .collect();
    if !missing.is_empty() {
        let finding = Fault
            .of(
                "missing-libraries",
                format!("{name} cannot start, for lack of {}", missing.join(", ")),
            )
            .seen("the dynamic loader does not find them");
        findings.push(finding.fix(where_to_find(question.env, missing[0])));
    }
    if let Some((library, version)) =
        linked("libcudart.so.").and_then(|library| Some((library, runtime_version(library)?)))
    {
        let rebuild = format!(
            "rebuild with CUDA {}, or ask an administrator for a newer driver",
            machine.cuda.map_or(0, |limit| limit.major)
        );
        let too_new = machine
            .too_old_for("runtime-newer", &name, version)
            .map(|finding| finding.seen(format!("it links {}", library.name)).fix(rebuild));
        findings.push(too_new.unwrap_or_else(|| {
            Note.of("runtime", format!("{name} uses the CUDA {version} runtime"))
        }));
    }
    findings.extend(libtorch(&name, &libraries));
    let own_driver = linking
        .rpath
        .iter()
        .map(|folder| folder.join(cuda::LIBRARY))
        .find(|file| loader::is_loadable(file))
        .and_then(|file| file.canonicalize().ok());
    if let Some(file) = own_driver.filter(|file| {
        driver::is_stub(file)
            || machine
                .driver
                .as_ref()
                .is_some_and(|module| driver::version_of(file).is_some_and(|own| own != *module))
    }) {
        let finding = Fault
            .of(
                "rpath-driver",
                format!("the DT_RPATH of {name} leads to a libcuda that is not the driver's"),
            )
            .seen(quote(file));
        findings.push(
            finding.fix(format!(
                "patchelf --remove-rpath {name}  # or link with -Wl,--enable-new-dtags"
            )),
        );
    }
    findings.extend(launch::launchers_for(question.env, path).map(|(mpi, launchers)| match launchers.is_empty() {
        true => {
            let finding = Fault.of("no-launcher", format!("{name} uses {mpi}, and no launcher here speaks it"));
            finding.seen("no mpirun of that MPI is beside its library or on PATH, and srun does not offer its PMI").fix("module load THE_MPI_IT_WAS_BUILT_WITH")
        }
        false => Note.of("mpi", format!("{name} uses {mpi}; start it with gpurun -n, or {}", launchers.join(" or "))),
    }));
    let shape = scheduler::task_shape(question.env);
    let ranks = question
        .ranks
        .or(Some(question.identity.local_size).filter(|&size| size > 1))
        .or(shape.most_on_a_node);
    // Under per-task binding a rank sees only its own GPU, which says nothing about sharing.
    let gpus = Some(machine.gpus.len())
        .filter(|&gpus| gpus > 0 && (question.ranks.is_some() || shape.gpus_per_task.is_none()));
    if let (Some(library), Some((ranks, gpus))) =
        (linked("libnccl."), ranks.zip(gpus).filter(|(ranks, gpus)| ranks > gpus))
    {
        let finding = Warning
            .of("nccl-shared", format!("{name} links NCCL, which fails when ranks share a GPU"));
        findings.push(
            finding
                .seen(format!("{}, and {ranks} ranks for {gpus} GPUs", library.name))
                .fix(format!("gpurun --ranks-per-gpu 1 {name}")),
        );
    }
    findings
}

/// libtorch has a GPU only if its CUDA half is loaded, which nothing but the link makes happen.
fn libtorch(program: &str, libraries: &[Library]) -> Option<Finding> {
    let linked = |name: &str| libraries.iter().find(|library| library.name.starts_with(name));
    let cpu_half = linked("libtorch_cpu.so")?.path.as_ref()?;
    if linked("libtorch_cuda").is_some() {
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

fn where_to_find(env: &Env, soname: &str) -> String {
    let prefixes = ["CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(|name| env.raw(name))
        .chain(["/usr/local/cuda".as_ref()]);
    let mut folders =
        prefixes.flat_map(|prefix| ["lib", "lib64"].map(|name| Path::new(prefix).join(name)));
    match folders.find(|folder| loader::is_loadable(&folder.join(soname))) {
        Some(folder) => format!(
            "export LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}",
            quote(folder)
        ),
        None => "load the modules or activate the environment that it was built with".into(),
    }
}
