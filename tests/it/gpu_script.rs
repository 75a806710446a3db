//! `gpurun-test-gpu` itself, against the stand-ins. This shows that the script works, and nothing about a GPU.

use crate::support::*;

fn env_with_script() -> TestEnv {
    let cpu = gpurun::internal::sys::affinity::cpus().unwrap().first().unwrap();
    let mut env =
        TestEnv::with([0, 1].map(|i| FakeGpu { cpus: vec![cpu], busy: 80, ..fake_gpu(i) }).into())
            .with_mps();
    env.change(|machine| machine.lists_contexts = true);
    let (smi, script) = (repo("tests/standins/nvidia_smi.py"), repo("tests/test-gpu.sh"));
    env.sh(&format!("install {smi:?} bin/nvidia-smi; install {script:?} bin/gpurun-test-gpu")).ok();
    env
}

#[test]
fn every_step_passes_on_a_sound_machine() {
    let env = env_with_script();
    let output = env.sh("gpurun-test-gpu 4 1").ok().prints(&[
        DRIVER,
        "2 x Stand-in GPU",
        "4 of 4 ranks",
        "time-sliced",
        "with MPS",
        "ms with --check; persistence mode: Enabled",
        "afterwards: 0 descriptors, 0 threads",
        "NVML lists 4 of 4 clients",
        "a number counts in the list of the client",
        "one GPU: works with 12 clients; 2 GPUs: fails",
        "12 ranks: ",
    ]);
    assert_eq!(output.stdout.matches("| ok ").count(), 15, "{output}");
    assert_eq!(env.running(), []);
}

#[test]
fn a_difference_fails_its_step_and_the_script() {
    let mut env = env_with_script();
    env.change_on("smi", |machine| {
        (machine.gpus[1].total_mib, machine.gpus[1].cpus) = (1, vec![999])
    });
    env.change(|machine| machine.errors = [("cuInit".into(), 999)].into());
    let output =
        env.sh("rm bin/*mps*; STANDIN_SMI_MACHINE=machine.smi gpurun-test-gpu 2 1").exits(1);
    let output = output.prints(&[
        "nvidia-smi has '81920 1'",
        "links: gpurun has",
        "cuInit",
        "is not installed",
    ]);
    assert_eq!(output.stdout.matches("| ok ").count(), 1, "only NVML's own step passes: {output}");
    env.sh("rm -r lib; gpurun-test-gpu").exits(1).prints(&["There is no GPU to test"]);
    env.sh("gpurun-test-gpu --help").ok().prints(&["[RANKS [SECONDS]]"]);
    env.sh("gpurun-test-gpu many").exits(2);
}
