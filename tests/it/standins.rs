//! The stand-in driver against NVIDIA's own header and bindings, and the example solver on it.

use crate::support::*;

fn env_and_its_description() -> (TestEnv, String) {
    let processes = vec![(41, 100), (42, 700)];
    let env = TestEnv::with(vec![FakeGpu {
        free_mib: 11264,
        mode: 3,
        cpus: vec![0, 2],
        nvlinks: vec![None],
        processes,
        ..fake_gpu(0)
    }]);
    (env, format!("{} 00000000:E0:00.0 11264 1 5 1 42 700\n", uuid(0)))
}

#[test]
fn nvml_agrees_with_nvidias_header() {
    let include = require!(tool("nvidia/nvml_dev/include"), "nvml.h, which make test installs");
    let (env, expected) = env_and_its_description();
    let source = repo("tests/programs/nvml_header.c");
    let output = env
        .sh(&format!("cc -Werror -I{include:?} {source:?} -Llib -lnvidia-ml -o probe && ./probe"))
        .ok();
    assert_eq!(output.stdout, expected);
}

#[test]
fn nvml_agrees_with_nvidias_python_bindings() {
    let bindings = require!(tool("pynvml.py"), "nvidia-ml-py, which make test installs");
    let (env, expected) = env_and_its_description();
    let output = env.sh(&format!(
        "PYTHONPATH={:?} python3 {:?}",
        bindings.parent().unwrap(),
        repo("tests/programs/nvml_bindings.py")
    ));
    assert_eq!(output.ok().stdout, expected);
}

#[test]
fn ptxas_assembles_the_kernels_for_every_architecture() {
    let ptxas = require!(tool("nvidia/cuda_nvcc/bin/ptxas"), "ptxas, which make test installs");
    let env = TestEnv::new(0);
    let names = env.sh(&format!("{ptxas:?} --help | grep -o 'sm_[0-9]*' | sort -u")).ok();
    let architectures: Vec<&str> = names
        .lines()
        .into_iter()
        .filter(|name| name[3..].parse::<u32>().is_ok_and(|n| n >= 50))
        .collect();
    assert!(architectures.contains(&"sm_50") && architectures.contains(&"sm_120"), "{names}");
    for architecture in architectures {
        for kernel in KERNELS {
            env.sh(&format!("{ptxas:?} -arch={architecture} {:?} -o out.cubin", repo(kernel))).ok();
        }
    }
}

const KERNELS: [&str; 2] = ["examples/heat/jacobi.ptx", "src/gpu/nvidia/self_test/kernel.ptx"];

#[test]
fn the_solver_runs_its_kernel_on_each_ranks_device() {
    let heat = require!(example("heat"), "the feature mpi");
    let env = TestEnv::new(2);
    let output = env
        .sh(&format!("gpurun -n 4 --expose all {heat:?} 16"))
        .ok()
        .prints(&["4 ranks, 16 x 16", ": correct"]);
    assert_eq!(output.stdout.matches("computing on Stand-in GPU").count(), 4);
    assert_eq!([0, 1].map(|gpu| env.logged(&format!("kernel {}", uuid(gpu)))), [72, 72]);
}

#[test]
fn the_solver_notices_wrong_values() {
    let heat = require!(example("heat"), "the feature mpi");
    let env = TestEnv::with(vec![FakeGpu { miscomputes: true, ..fake_gpu(0) }]);
    env.sh(&format!("gpurun -n 2 {heat:?} 8")).exits(1).prints(&["WRONG"]);
}

#[test]
fn the_solver_computes_on_the_cpu_without_a_driver() {
    let heat = require!(example("heat"), "the feature mpi");
    let output = TestEnv::new(0).sh(&format!("gpurun -n 3 --cpu-fallback {heat:?}"));
    output.ok().prints(&["computing on the CPU", ": correct"]);
}

#[test]
fn gpurun_itself_links_no_mpi_and_no_driver() {
    let needed = gpurun::internal::sys::elf::Linking::read(GPURUN.as_ref()).unwrap().needed;
    assert!(
        !needed.iter().any(|name| ["mpi", "cuda", "nvidia"].iter().any(|part| name.contains(part))),
        "{needed:?}"
    );
}
