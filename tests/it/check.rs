//! The compute test, on a stand-in CUDA that really interprets the kernel.

use crate::shim::add_stub;
use crate::support::*;

#[test]
fn forty_ranks_give_one_table() {
    let env = TestEnv::reference();
    let output =
        env.sh("gpurun check -q -n 40").silent().prints(&["Kernel", " 0-19 ", " 20-39 ", "GB/s"]);
    assert_eq!((output.lines().len(), output.stdout.matches(" ok\n").count()), (3, 2), "{output}");
    assert_eq!([0, 1].map(|gpu| env.logged(&format!("context {}", uuid(gpu)))), [20, 20]);
}

#[test]
fn every_way_of_starting_it_tests_every_gpu() {
    let env = TestEnv::new(2);
    for start in [
        "gpurun check",
        "gpurun check -n 2 --launcher mpirun",
        "mpiexec.mpich -n 2 gpurun check",
        "mpirun.openmpi -n 2 gpurun check",
    ] {
        let result = env.sh(&format!("{start} --json")).silent().json();
        assert_eq!(
            (&result["ok"], &result["ranks"][1]["uuid"]),
            (&true.into(), &uuid(1).into()),
            "{start}"
        );
        assert!(result["ranks"][0]["to_host_gbs"].as_f64() > Some(0.0));
    }
}

#[test]
fn the_program_starts_after_the_test_with_its_own_input_and_output() {
    let env = TestEnv::new(2);
    for start in [
        "gpurun",
        "gpurun -n 1 --mpi none",
        "gpurun -n 1 --mpi openmpi",
        "mpiexec.mpich -n 1 gpurun",
    ] {
        let output = env.sh(&format!("echo hello | {start} --check cat")).ok();
        assert_eq!(
            (output.stdout.as_str(), output.stderr.matches("Kernel").count()),
            ("hello\n", 1),
            "{start}: {output}"
        );
    }
}

/// A way to break GPU 1 or its driver, and what the message must hold.
type Damage = (fn(&mut Machine), &'static str);

const DAMAGES: [Damage; 4] = [
    (|machine| machine.gpus[1].miscomputes = true, "wrong values"),
    (|machine| machine.swaps_devices = true, "wrong device"),
    (|machine| machine.hangs = vec!["cuLaunchKernel".into()], "hung"),
    (|machine| machine.crashes = vec!["cuModuleLoadData".into()], "crashed"),
];

#[test]
fn each_kind_of_failure_is_named_and_the_program_does_not_start() {
    for (damage, name) in DAMAGES {
        let mut env = TestEnv::new(2);
        env.change(damage);
        let limit = if name == "hung" { 3 } else { 100 };
        for (start, status) in [
            ("gpurun check -n 2", 1),
            ("gpurun --check -n 2", 125),
            ("mpiexec.mpich -n 2 gpurun --check", 125),
        ] {
            let output =
                env.sh(&format!("{start} --driver-timeout {limit} touch started")).exits(status);
            assert!(
                output
                    .messages()
                    .iter()
                    .any(|line| line.contains("rank 1, GPU 1: ") && line.contains(name)),
                "{name}, {start}: {output}"
            );
            assert!(!env.path("started").exists());
        }
    }
}

#[test]
fn also_on_one_of_two_slurm_nodes() {
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::new(2), "");
    let job = "-N2 --ntasks-per-node=2 --gres=gpu:2";
    assert_eq!(
        cluster.sh(&format!("salloc -Q {job} gpurun check -n 4")).ok().column(0),
        ["Host", "n1", "n1", "n2", "n2"]
    );
    assert_eq!(
        cluster.sh(&format!("srun {job} gpurun check")).ok().stdout.matches("Host").count(),
        2
    );
    for (damage, name) in DAMAGES {
        cluster.env.change_on("n2", damage);
        let output = cluster
            .sh(&format!("salloc -Q {job} gpurun -n 4 --check --driver-timeout 15 touch started"))
            .exits(125);
        assert!(
            output
                .messages()
                .iter()
                .any(|line| line.contains("n2: rank 3, GPU 1: ") && line.contains(name)),
            "{output}"
        );
        assert!(
            !output.stderr.contains("on n1") && !cluster.env.path("started").exists(),
            "{output}"
        );
    }
}

#[test]
fn a_gpu_in_poor_health_is_flagged() {
    let env = TestEnv::with(vec![
        fake_gpu(0),
        FakeGpu { slowdown: 8, ..fake_gpu(1) },
        FakeGpu { lanes: 4, ecc_errors: 2, ..fake_gpu(2) },
    ]);
    let warnings = env.sh("gpurun check --json").ok().json()["warnings"].to_string();
    for part in [
        "GPU 1 is far slower than its peers",
        "GPU 2 has a degraded PCIe link: x4 of x16",
        "GPU 2 has had uncorrected ECC errors: 2",
    ] {
        assert!(warnings.contains(part) && !warnings.contains("GPU 0"), "{warnings}");
    }
}

#[test]
fn it_never_passes_without_a_gpu() {
    let env = TestEnv::new(0);
    env.sh("gpurun check").refuses(1, &["no GPU"]);
    env.sh("gpurun check -n 2").refuses(1, &["no GPU"]);
    env.sh("gpurun check -q --cpu-fallback").exits(1).says(&["nothing to test"]);
    env.sh("gpurun check --topology node.toml").refuses(2, &["rehearsal"]);
}

#[test]
fn it_tests_the_library_that_the_program_would_load() {
    let env = TestEnv::new(1);
    env.install_driver("bundled", "535.104.05");
    env.sh("echo 'int main(void) { return 0; }' | cc -xc - -o solver -Wl,--disable-new-dtags,-rpath,'$ORIGIN/bundled'").ok();
    env.sh("gpurun -q --check true").silent();
    env.sh("gpurun -q --check ./solver").refuses(125, &["do not match"]);
}

#[test]
fn under_mps_it_confirms_that_the_rank_is_a_client() {
    // The older driver cannot say so itself, and the daemon is asked.
    for version in [DRIVER, "470.256.02"] {
        let mut env = TestEnv::new(1).with_mps();
        env.install_driver("lib", version);
        env.change(|machine| machine.module = version.into());
        env.sh("gpurun check -q -n 2 --mps").silent();
        env.install("mps-control-without-socket.sh", "bin/nvidia-cuda-mps-control");
        env.sh("gpurun check -q -n 2 --mps")
            .exits(1)
            .says(&["ranks 0-1", "did not join the MPS daemon"]);
    }
}

#[test]
fn cudarc_gets_the_programs_library_and_not_the_stub_of_the_shorter_name() {
    require!(root(), "root");
    let env = TestEnv::new(1);
    add_stub(&env);
    let check = "LD_LIBRARY_PATH=$PWD/stubs:$PWD/lib gpurun check --shim off";
    env.sh("rm stubs/libcuda.so.1 lib/libcuda.so").ok();
    let in_own_shm = format!("mount -t tmpfs none /dev/shm; {check} >&2 && ls -A /dev/shm");
    assert_eq!(env.sh(&format!("unshare -m sh -c '{in_own_shm}'")).ok().stdout, "");
    assert_eq!(env.logged("kernel"), 2);
}

#[test]
fn a_missing_library_or_symbol_is_an_error_and_no_panic() {
    let env = TestEnv::new(1);
    let library = format!("lib/libcuda.so.{DRIVER}");
    for symbol in ["cuLaunchKernel", "cuMemAlloc_v2", "cuDeviceGet", "cuInit"] {
        env.install_driver("lib", DRIVER);
        let other = symbol.replace("cu", "xx");
        env.sh(&format!(r"LC_ALL=C sed -i 's/{symbol}\x00/{other}\x00/g' {library}")).ok();
        env.sh("gpurun check -n 1").exits(1).says(&[&format!("libcuda.so.1 lacks {symbol};")]);
    }
    env.sh("rm lib/libcuda*; gpurun check -n 1").exits(1).says(&["libcuda.so.1 cannot be loaded"]);
}

#[test]
fn every_slice_and_gpu_is_tested_where_cuda_shows_a_process_only_one() {
    let mut env = crate::devices::mig_env(2);
    env.install_driver("lib", "550.163.01");
    env.change(|machine| {
        machine.module = "550.163.01".into();
        machine.gpus.push(FakeGpu { miscomputes: true, ..fake_gpu(1) });
    });
    let output = env.sh("gpurun check").exits(1).says(&["GPU 2", "wrong values"]);
    assert_eq!(output.stdout.matches(" ok").count(), 2, "{output}");
}

#[test]
fn a_helper_that_hangs_ends_with_gpurun() {
    let mut env = TestEnv::new(1);
    env.change(|machine| {
        (machine.logs, machine.hangs) = (vec!["cuInit".into()], vec!["cuInit".into()])
    });
    env.install("wait-until.sh", "bin/wait-until");
    for option in ["--check", "--cpu-fallback"] {
        env.sh(&format!(
            "rm -f machine.log; gpurun {option} true & wait-until grep -qs cuInit machine.log; kill -KILL $!"
        ));
        env.nothing_runs_within(5);
    }
}
