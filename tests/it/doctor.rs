//! The doctor on machines that are broken in known ways.

use serde_json::Value;

use crate::shim::{add_stub, upgraded_env, with_module};
use crate::support::*;

/// The one finding of a kind in `gpurun doctor --json`, as `SEVERITY TITLE EVIDENCE FIX`.
#[track_caller]
pub fn expect(report: &Value, id: &str, parts: &[&str]) {
    let found: Vec<&Value> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["id"] == id)
        .collect();
    let [finding] = found[..] else { panic!("expected one {id} in {report:#}") };
    let text = ["severity", "title", "evidence", "cure"]
        .map(|key| finding[key].as_str().map_or(finding[key].to_string(), str::to_owned))
        .join(" ");
    assert!(parts.iter().all(|part| text.contains(part)), "{text} lacks one of {parts:?}");
    assert!(
        finding["severity"] == "note"
            || (finding["cure"].is_string() && finding["evidence"][0].is_string()),
        "{finding}"
    );
}

#[test]
fn a_healthy_machine_gets_no_advice() {
    assert_eq!(
        TestEnv::new(2).sh("gpurun doctor").ok().stdout,
        "note:    2 GPUs, driver 570.172.08, CUDA 12.8\nNo fault found.\n"
    );
}

#[test]
fn a_machine_without_a_gpu_or_a_module() {
    let mut env = TestEnv::new(0);
    expect(&env.sh("gpurun doctor --json").exits(1).json(), "no-gpu", &["fault", "shows no GPU"]);
    require!(root(), "root");
    env.change(|machine| machine.errors = [("nvmlInit_v2".into(), 9)].into());
    env.install("with-gpu-but-no-module.sh", "without-module");
    let report = env.sh("unshare -m ./without-module gpurun doctor --json").exits(1).json();
    expect(&report, "module-not-loaded", &["1 NVIDIA GPU", "modprobe"]);
}

#[test]
fn device_files_that_the_user_may_not_open() {
    require!(root(), "root");
    let setup = "mount -t tmpfs -o mode=755 none /dev; mknod -m 666 /dev/null c 1 3; mknod -m 660 /dev/nvidia0 c 60 0; chgrp 44 /dev/nvidia0";
    let report = TestEnv::new(1)
        .sh(&format!("unshare -m sh -c '{setup}; {AS_NOBODY} gpurun doctor --json'"))
        .exits(1)
        .json();
    expect(
        &report,
        "device-permissions",
        &["/dev/nvidia0 has mode 660", "usermod -aG video nobody"],
    );
}

#[test]
fn mismatched_libraries_with_and_without_a_repair() {
    require!(root(), "root");
    let env = upgraded_env();
    let report = || env.sh(&with_module("gpurun doctor --json")).exits(1).json();
    expect(
        &report(),
        "driver-mismatch",
        &["module is 570.172.08", "lib/libnvidia-ml.so.580.173.02", "--shim-from", "reboot"],
    );
    // As in a container where ldconfig has linked the wrong one of several copies.
    env.install_driver("old", DRIVER);
    env.sh(&format!("cp old/*.{DRIVER} lib")).ok();
    expect(&report(), "driver-mismatch", &["repairs this", "gpurun shim --env"]);
}

#[test]
fn a_libcuda_that_shadows_the_drivers() {
    let env = TestEnv::new(1);
    add_stub(&env);
    env.install_driver("older", "535.104.05");
    env.install_driver("newer", "580.173.02");
    for (folder, title) in [("stubs", "stub"), ("older", "535.104.05"), ("newer", "580.173.02")] {
        let report = env.sh(&format!("rm -f {folder}/*ml*; LD_LIBRARY_PATH=$PWD/{folder}:$LD_LIBRARY_PATH gpurun doctor --json")).exits(1).json();
        expect(
            &report,
            "driver-mismatch",
            &[title, &format!("{folder}/libcuda.so"), "gpurun shim --env"],
        );
    }
}

#[test]
fn modes_masks_and_a_cuda_that_does_not_start_come_worst_first() {
    let slice = FakeGpu { uuid: uuid(9).replace("GPU", "MIG"), ..fake_gpu(2) };
    let mut env = TestEnv::with(vec![
        FakeGpu { mode: 2, forgetful: true, ..fake_gpu(0) },
        FakeGpu { mode: 3, ..fake_gpu(1) },
        FakeGpu { slices: vec![slice], ..fake_gpu(2) },
    ]);
    env.change(|machine| machine.errors = [("cuInit".into(), 802)].into());
    let report = env.sh("CUDA_VISIBLE_DEVICES=5 gpurun doctor --json").exits(1).json();
    expect(&report, "cuda-fails", &["802"]);
    expect(&report, "mask-hides-all", &["it is 5", "unset CUDA_VISIBLE_DEVICES"]);
    expect(&report, "compute-prohibited", &["warning GPU 0"]);
    expect(&report, "compute-exclusive", &["GPU 1", "--mps"]);
    expect(&report, "persistence-off", &["GPU 0 "]);
    expect(&report, "mig", &["GPU 2"]);
    let severities: Vec<&str> = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["severity"].as_str().unwrap())
        .collect();
    assert_eq!(severities, ["fault", "fault", "warning", "warning", "warning", "note", "note"]);
}

#[test]
fn each_known_start_error_has_its_own_cause_and_fix() {
    let mut env = TestEnv::new(1);
    let cuda =
        [1, 2, 3, 46, 100, 101, 102, 205, 214, 304, 800, 801, 802, 805, 806, 807, 808, 809, 999];
    let nvml = [4, 8, 10, 11, 12, 13, 14, 15, 16, 20, 27, 999];
    let mut fixes = std::collections::BTreeMap::new();
    // The first two are errors that nobody knows.
    let errors = [(0, 555), (555, 0)]
        .into_iter()
        .chain(cuda.map(|code| (code, 0)))
        .chain(nvml.map(|code| (0, code)));
    for (cuda, nvml) in errors {
        env.change(|machine| {
            machine.errors = [("cuInit".into(), if cuda == 0 { 100 } else { cuda })].into();
            machine.errors.extend((nvml != 0).then(|| ("nvmlInit_v2".into(), nvml)));
        });
        let report = env.sh("gpurun doctor --json").exits(1).json();
        let earlier = fixes.insert(report["findings"][0]["cure"].to_string(), (cuda, nvml));
        assert_eq!(
            earlier.is_some(),
            cuda == 555,
            "{cuda} and {nvml} have the fix of {earlier:?}: {report:#}"
        );
        if cuda == 999 {
            expect(
                &report,
                "cuda-fails",
                &["999", "suspend", "rmmod nvidia_uvm; modprobe nvidia_uvm"],
            );
        }
    }
}

#[test]
fn slurm_jobs_that_will_not_work() {
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::new(2), "TASKPLUGIN=task/cgroup PROCTRACK=cgroup");
    let gpuless = cluster.sh("srun -n1 gpurun doctor --json").exits(1).json();
    expect(&gpuless, "slurm-no-gpu", &["fault", "--gres=gpu:1"]);
    assert_eq!(gpuless["findings"][0]["id"], "slurm-no-gpu");
    let per_task = ["CUDA IPC", "--gpus-per-node", "--gpu-bind=none"];
    expect(
        &cluster.sh("srun -N1 -n2 --gpus-per-task=1 gpurun doctor --json").ok().json(),
        "per-task-cgroups",
        &per_task,
    );
    expect(
        &cluster.batch("-N1 -n2 --gpus-per-task=1", "gpurun doctor --json").ok().json(),
        "per-task-cgroups",
        &per_task,
    );
    // The rig's nodes have a /dev/shm of their own.
    let whole =
        cluster.sh("srun -N1 -n2 --gres=gpu:2 env -u GPURUN_STATE_DIR gpurun doctor --json").ok();
    expect(&whole.json(), "claims-private", &["/dev/shm/gpurun"]);
    assert!(!whole.stdout.contains("per-task") && !whole.stdout.contains("slurm-no-gpu"));
}

#[test]
fn a_real_nvcc_without_its_headers() {
    let prefix =
        require!(tool("conda"), "nvcc from conda-forge, which make test installs with micromamba");
    let (env, activate) =
        (TestEnv::new(1), format!("export CONDA_PREFIX={prefix:?}; PATH=$CONDA_PREFIX/bin:$PATH;"));
    let report = env.sh(&format!("{activate} gpurun doctor --json")).exits(1).json();
    expect(
        &report,
        "toolkit-headers",
        &["nvcc has no cuda_runtime.h", "cuda-cudart-dev cuda-version=12.9"],
    );
    expect(&report, "toolkit-newer", &["warning", "12.8"]);
    let text = env.sh(&format!("{activate} gpurun doctor --cuda 11")).exits(1).stdout;
    assert_eq!(
        text.lines().next(),
        Some("fault:   nvcc is CUDA 12.9 where the code needs 11, and has no cuda_runtime.h")
    );
}

fn add_toolkit(env: &TestEnv, version: &str, architectures: &str, compiling: &str) {
    env.write(&format!("cuda-{version}/include/cuda_runtime.h"), "");
    let answers = format!(
        "--version) echo 'Cuda compilation tools, release {version}, V{version}.1';; --list-gpu-code) echo {architectures};;"
    );
    env.script(
        &format!("cuda-{version}/bin/nvcc"),
        &format!("case $1 in {answers} *) {compiling};; esac"),
    );
}

#[test]
fn toolkits_that_do_not_suit_the_driver_the_gpu_or_each_other() {
    let env = TestEnv::with(vec![FakeGpu { capability: (7, 0), ..fake_gpu(0) }]);
    add_toolkit(&env, "13.0", "sm_75 sm_80", "true");
    add_toolkit(&env, "12.4", "sm_70 sm_80", "[ -s tiny.cu -a $3 = -arch=sm_70 ]");
    add_toolkit(&env, "11.8", "sm_70", "echo 'error: unsupported GNU version!' >&2; exit 1");
    let report = env
        .sh("PATH=$PWD/cuda-13.0/bin:$PATH CUDA_HOME=$PWD/cuda-12.4 gpurun doctor --json")
        .exits(1)
        .json();
    expect(&report, "toolkit-newer", &["fault", "CUDA 13.0", "export CUDA_HOME=", "cuda-12.4"]);
    expect(&report, "toolkit-architecture", &["sm_70", "cuda-12.4"]);
    expect(&report, "toolkits-mixed", &["(PATH) is CUDA 13.0", "(CUDA_HOME) is CUDA 12.4"]);
    expect(
        &env.sh("CUDA_HOME=cuda-12.4 gpurun doctor --cuda 12 --json").ok().json(),
        "toolkit-compiles",
        &[],
    );
    expect(
        &env.sh("CUDA_HOME=cuda-11.8 gpurun doctor --json").exits(1).json(),
        "toolkit-compile",
        &["unsupported GNU", "-ccbin"],
    );
    expect(&env.sh("gpurun doctor --cuda 11 --json").exits(1).json(), "no-toolkit", &["cuda-11.8"]);
    env.sh("gpurun doctor --cuda eleven").refuses(2, &["eleven"]);
}

#[test]
fn a_program_with_the_wrong_runtime_a_missing_library_and_nccl() {
    let env = TestEnv::new(4);
    env.install("build-nccl-programs.sh", "build");
    env.sh("./build").ok();
    let report =
        env.sh("CONDA_PREFIX=$PWD/conda gpurun doctor --json -n 8 ./solver").exits(1).json();
    expect(&report, "missing-libraries", &["libhdf5.so.9", "export LD_LIBRARY_PATH=", "conda/lib"]);
    expect(&report, "runtime-newer", &["CUDA 13", "supports CUDA 12.8"]);
    expect(&report, "nccl-shared", &["8 ranks for 4 GPUs", "--ranks-per-gpu 1"]);
    assert!(!env.sh("gpurun doctor -n 4 ./nccl").ok().stdout.contains("NCCL"));
    env.sh("gpurun -n 8 --mpi none ./nccl").ok().says(&["links NCCL"]);
}

#[test]
fn a_program_whose_linker_dropped_the_cuda_half_of_libtorch() {
    let env = TestEnv::new(1);
    env.install("build-libtorch-programs.sh", "build");
    env.sh("./build").ok();
    expect(
        &env.sh("gpurun doctor --json ./dropped").exits(1).json(),
        "libtorch-cpu",
        &["--no-as-needed"],
    );
    env.sh("gpurun doctor ./kept").ok();
}

#[test]
fn a_programs_mpi_is_matched_with_the_launchers() {
    let env = TestEnv::new(1);
    let program = mpi_program("world.c", "mpich");
    expect(
        &env.sh(&format!("gpurun doctor --json {program}")).ok().json(),
        "mpi",
        &["uses MPICH", "mpiexec.mpich"],
    );
    let moved = format!(
        "mkdir -p opt/mpi/lib; cp $(ldd {program} | grep -o '/.*libmpich.so.12') opt/mpi/lib; LD_LIBRARY_PATH+=:$PWD/opt/mpi/lib"
    );
    expect(
        &env.sh(&format!("{moved}; PATH=$PWD/bin gpurun doctor --json {program}")).exits(1).json(),
        "no-launcher",
        &["MPICH"],
    );
}

#[test]
fn python_frameworks() {
    let env = TestEnv::new(1);
    let doctor = "PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=site gpurun doctor --json python3";
    let report = |variables: &str| env.sh(&format!("{variables} {doctor}")).json();
    expect(&report(""), "python", &["has none of"]);
    env.install("fake_torch.py", "site/torch.py");
    expect(
        &report("FAKE_CUDA=12.6"),
        "python",
        &["PyTorch 2.7.0, CUDA 12.6, cuDNN 90501 sees 1 GPU", "Card, capability 8.0, 80 GiB"],
    );
    expect(&report(""), "python-cpu-build", &["PyTorch 2.7.0", "pip install"]);
    let too_new = "FAKE_CUDA=13.0 FAKE_ERROR='driver too old'";
    env.write("site/cupy.py", "import os; os.abort()");
    expect(&report(too_new), "python-cuda-newer", &["CUDA 13.0", "driver too old"]);
    expect(&report(too_new), "python-broken", &["CuPy", "SIGABRT", "cupy-cuda12x"]);
}

#[test]
fn a_program_is_never_run_to_look_at_it() {
    let env = TestEnv::new(1);
    env.write(
        "main.c",
        "#include <stdio.h>\nint f(void); int main(void) { fopen(\"ran\", \"w\"); return f(); }",
    );
    env.script("python_job.sh", "touch ran");
    env.sh("echo 'int f(void) { return 0; }' | musl-gcc -shared -xc - -o libf.so").ok();
    env.sh("musl-gcc main.c -L. -lf -Wl,-rpath,$PWD -o solver && ./solver && rm ran").ok();
    for program in ["./solver", "./python_job.sh"] {
        for command in ["doctor", "--dry-run -n 2", "--dry-run -n 2 env", "--dry-run", "check -n 1"]
        {
            env.sh(&format!("gpurun {command} {program}")).ok();
            assert!(!env.path("ran").exists(), "gpurun {command} {program}");
        }
    }
    env.sh("rm libf.so; gpurun doctor ./solver").exits(1).prints(&["for lack of libf.so\n"]);
}

#[test]
fn a_driver_of_which_one_half_is_missing_or_crashes() {
    let mut env = TestEnv::new(1);
    let report = |env: &TestEnv| env.sh("gpurun doctor --json").exits(1);
    env.sh("rm lib/libcuda*").ok();
    assert!(!report(&env).prints(&["cuda-fails"]).stdout.contains("no NVIDIA driver"));
    env.sh("gpurun shim").ok().says(&["libcuda.so.1 is not on the search path"]);
    env.install_driver("lib", DRIVER);
    env.change(|machine| machine.errors = [("nvmlInit_v2".into(), 16)].into());
    expect(&report(&env).json(), "driver-partial", &["needs a reset", "nvidia-smi -r"]);
    env.change(|machine| machine.crashes = vec!["nvmlInit_v2".into()]);
    expect(
        &report(&env).json(),
        "driver-fails",
        &["NVML crashes", "SIGABRT", "lib/libnvidia-ml.so"],
    );
}
