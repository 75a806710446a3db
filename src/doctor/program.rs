//! The program: whether its libraries are found, and whether it can be launched as planned.

use std::path::Path;

use super::Question;
use crate::finding::Finding;
use crate::finding::Severity::{Fault, Note};
use crate::gpu::diagnosis::{Machine, ProgramFiles};
use crate::gpu::nvidia::diagnosis::program::toolkit_roots;
use crate::gpu::stack;
use crate::launch;
use crate::site::scheduler;
use crate::sys::command::quote;
use crate::sys::elf::Linking;
use crate::sys::libraries::Library;
use crate::sys::{Env, loader};

pub fn examine(path: &Path, question: &Question, machine: &Machine) -> Vec<Finding> {
    let Some(linking) = Linking::read(path) else { return Vec::new() };
    let libraries = linking.libraries(question.env, path);
    let program = ProgramFiles { name: quote(path), linking: &linking, libraries };
    let mut findings = Vec::from_iter(program.other_vendor(machine));
    findings.extend(missing_libraries(question.env, &program.name, &program.libraries));
    findings.extend(stack(machine.vendor).examine_program(&program, machine));
    findings.extend(launchers(question.env, path));
    let gpus = machine.gpus.len();
    if let Some(ranks) = ranks_on_these_gpus(question)
        && gpus > 0
        && ranks > gpus
    {
        findings.extend(program.cannot_share(ranks, gpus));
    }
    findings
}

fn missing_libraries(env: &Env, name: &str, libraries: &[Library]) -> Option<Finding> {
    let missing = libraries.iter().filter(|library| library.path.is_none());
    let missing: Vec<&str> = missing.map(|library| library.name.as_str()).collect();
    let fix = where_to_find(env, missing.first()?);
    let title = format!("{name} cannot start, for lack of {}", missing.join(", "));
    let them = if missing.len() == 1 { "it" } else { "them" };
    let evidence = format!("the dynamic loader does not find {them}");
    Some(Fault.of("missing-libraries", title).seen(evidence).fix(fix))
}

fn where_to_find(env: &Env, soname: &str) -> String {
    let conda = env.path("CONDA_PREFIX").map(Path::to_owned);
    let rocm = env.path("ROCM_PATH").unwrap_or("/opt/rocm".as_ref());
    let roots = conda.into_iter().chain(toolkit_roots(env)).chain([rocm.to_owned()]);
    let mut folders = roots.flat_map(|root| [root.join("lib"), root.join("lib64")]);
    match folders.find(|folder| loader::is_loadable(&folder.join(soname))) {
        Some(folder) => format!(
            "export LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}",
            quote(folder)
        ),
        None => "load the modules or activate the environment that it was built with".into(),
    }
}

fn launchers(env: &Env, program: &Path) -> Option<Finding> {
    let (mpi, launchers) = launch::launchers_for(env, program)?;
    let name = quote(program);
    if launchers.is_empty() {
        let finding = Fault
            .of("no-launcher", format!("{name} uses {mpi}, and no launcher here can start it"))
            .seen("no mpirun of that MPI is beside its library or on PATH, and srun does not offer its PMI");
        return Some(finding.fix("module load THE_MPI_IT_WAS_BUILT_WITH"));
    }
    let launchers = launchers.join(" or ");
    Some(Note.of("mpi", format!("{name} uses {mpi}; start it with gpurun -n, or {launchers}")))
}

/// How many ranks will use the GPUs that this process sees, if that is known.
fn ranks_on_these_gpus(question: &Question) -> Option<usize> {
    if question.ranks.is_some() {
        return question.ranks;
    }
    let shape = scheduler::task_shape(question.env);
    // Under per-task binding a rank sees only its own GPU, which says nothing about sharing.
    if shape.gpus_per_task.is_some() {
        return None;
    }
    let local_size = question.identity.local_size;
    if local_size > 1 { Some(local_size) } else { shape.most_on_a_node }
}
