//! NVIDIA's real libraries and programs, from Debian's packages. There is no GPU, so they get as
//! far as saying that.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use gpurun::internal::sys::command::quote;

use crate::doctor::expect;
use crate::support::*;

/// One version of the driver, as `tests/rigs/nvidia-packages.sh` leaves it.
struct Driver {
    folder: PathBuf,
    version: String,
}

struct Drivers {
    v535: Driver,
    v550: Driver,
    /// Debian's `tesla` variant, which has no MPS.
    v470: Driver,
}

fn drivers() -> Option<Drivers> {
    let driver = |name| {
        let folder = tool("nvidia-driver")?.join(name);
        Some(Driver { version: gpurun::internal::sys::read_value(folder.join("version"))?, folder })
    };
    Some(Drivers { v535: driver("bookworm")?, v550: driver("trixie")?, v470: driver("tesla")? })
}

macro_rules! require_drivers {
    () => {{
        require!(root(), "root");
        require!(drivers(), "NVIDIA's packages, which make test downloads")
    }};
}

impl Driver {
    /// A `TestEnv` with this driver's libraries and programs, its server off `PATH`, and no stand-in.
    fn installed(&self) -> TestEnv {
        let env = TestEnv::new(0);
        let usr = self.folder.join("tree/usr");
        env.install("install-real-driver.sh", "install-driver");
        env.sh(&format!("cp {} device && ./install-driver {usr:?}", device_program())).ok();
        env
    }

    /// The same, but a stand-in NVML lists a GPU, so that gpurun goes on to use the real CUDA and MPS.
    fn installed_with_a_listed_gpu(&self) -> TestEnv {
        let mut env = self.installed();
        env.install_driver("listing", &self.version);
        env.sh("cp -P --remove-destination listing/libnvidia-ml* lib; install -m 666 /dev/null machine.log").ok();
        env.change(|machine| {
            (machine.module, machine.gpus) = (self.version.clone(), vec![fake_gpu(0)])
        });
        env
    }

    /// Runs a script as another user than root, while this driver's kernel module seems to be loaded.
    /// `setup` runs before it, as root.
    #[track_caller]
    fn run(&self, env: &TestEnv, setup: &str, script: &str) -> Output {
        let options = ["cc", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"];
        let module = compiled("../standins/kernel_module.c", "kernel_module.so", &options);
        let script = format!("{setup}\n{AS_NOBODY} bash -c {}", quote(script));
        env.sh(&format!(
            "cp {module} module.so; {:?} {} $PWD/module.so bash -c {}",
            repo("tests/rigs/with-nvidia-module.sh"),
            self.version,
            quote(script)
        ))
    }

    fn copy_packages(&self, env: &TestEnv, pattern: &str) {
        env.sh(&format!("mkdir -p packages; cp {:?}/packages/{pattern} packages", self.folder))
            .ok();
    }
}

/// Prints what the real NVML and CUDA return at their start.
const START: &str = r#"python3 -c "from ctypes import CDLL; print(CDLL('libnvidia-ml.so.1').nvmlInit_v2(), CDLL('libcuda.so.1').cuInit(0))""#;

fn exports(env: &TestEnv) -> BTreeSet<String> {
    let listed = env.sh("nm -D --defined-only lib/libcuda.so.1 lib/libnvidia-ml.so.1 | grep -oE ' (cu[A-Z]|nvml)\\w*'");
    listed.ok().lines().into_iter().map(str::to_owned).collect()
}

/// The stand-in has every function that gpurun calls, or other tests would fail.
#[test]
fn every_symbol_that_gpurun_resolves_exists() {
    let drivers = require!(drivers(), "NVIDIA's packages, which make test downloads");
    let standin = TestEnv::new(0);
    let mut wanted = exports(&standin);
    let in_source = format!(
        r"grep -rohE '\b(cu[A-Z]|nvml[A-Z])\w*(\(|\.as_ref|\.is_ok| \{{$)' {:?} | grep -oE '^\w+' | grep -v '_t$'",
        repo("src/gpu/nvidia")
    );
    wanted.extend(standin.sh(&in_source).ok().lines().into_iter().map(str::to_owned));
    assert!(
        wanted.contains("cuMemGetInfo_v2") && wanted.contains("nvmlDeviceGetUUID"),
        "{wanted:?}"
    );
    let missing =
        |driver: &Driver| Vec::from_iter(wanted.difference(&exports(&driver.installed())).cloned());
    assert_eq!(missing(&drivers.v550), [""; 0]);
    assert_eq!(missing(&drivers.v535), [""; 0]);
    // gpurun does not call the first, and does without the others.
    assert_eq!(
        missing(&drivers.v470),
        ["nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetMemoryInfo_v2"]
    );
}

#[test]
fn cudarc_reaches_the_real_cuda_past_a_stub() {
    let drivers = require_drivers!();
    for (driver, cuda) in
        [(&drivers.v470, "11.4"), (&drivers.v535, "12.2"), (&drivers.v550, "12.4")]
    {
        let env = driver.installed_with_a_listed_gpu();
        crate::shim::add_stub(&env);
        let doctor = "LD_LIBRARY_PATH=$PWD/stubs:$PWD/lib gpurun doctor --shim off --json";
        let report = driver.run(&env, "rm stubs/libcuda.so.1", doctor).exits(1).json();
        expect(&report, "gpus", &[&format!("CUDA {cuda}")]);
        expect(&report, "cuda-fails", &["shows no GPU"]);
    }
}

#[test]
fn a_users_mps_server_is_found_and_its_failure_is_told() {
    let drivers = require_drivers!();
    for driver in [&drivers.v535, &drivers.v550] {
        let env = driver.installed_with_a_listed_gpu();
        let run = |options| {
            driver.run(
                &env,
                "",
                &format!("PATH=$PWD/bin:/usr/bin:/bin gpurun -n 2 --mpi none {options}"),
            )
        };
        let cause = "no CUDA-capable device is detected";
        run("--mps echo").refuses(125, &["server failed", cause]);
        // 100 is CUDA's own "no device". A client of the failed server would get 805.
        let output = run(&format!("--mps=auto {START}")).ok().says(&["without MPS", cause]);
        assert_eq!(output.lines(), ["0 100", "0 100"]);
        env.nothing_runs_within(5);
    }
}

#[test]
fn another_users_real_daemon_is_avoided() {
    let drivers = require_drivers!();
    for driver in [&drivers.v535, &drivers.v550] {
        let env = driver.installed_with_a_listed_gpu();
        env.install("other-users-mps.sh", "their-mps.sh");
        let script =
            format!("{START}; gpurun {START}; gpurun status >/dev/null; gpurun --mps true");
        let output = driver.run(&env, ". ./their-mps.sh", &script);
        assert_eq!(output.stdout, "0 805\n0 100\n", "{output}");
        let [avoided, own] = output.messages()[..] else { panic!("{output}") };
        assert!(avoided.contains("belongs to daemon") && own.contains("server failed"), "{output}");
        env.nothing_runs_within(5);
    }
}

#[test]
fn the_standin_mps_behaves_as_the_real_one() {
    let drivers = require_drivers!();
    for driver in [&drivers.v535, &drivers.v550] {
        let transcript = |env: &TestEnv| {
            let setup = format!(
                "install -d -m 777 home; cp {:?} {} .",
                repo("tests/programs/mps-transcript.sh"),
                device_program()
            );
            driver.run(env, &setup, "cd home; ../mps-transcript.sh ../sbin ../device").ok()
        };
        let mut standin = TestEnv::new(0).with_mps();
        standin.install_driver("lib", &driver.version);
        standin.change(|machine| machine.module = driver.version.clone());
        let real = transcript(&driver.installed()).prints(&["cuInit gave 805", "Failed to start"]);
        let standin = transcript(&standin);
        assert!(standin.stdout == real.stdout, "the stand-in: {standin}\nthe real one: {real}");
    }
}

#[test]
fn a_mismatch_is_repaired_from_one_named_package_and_its_siblings() {
    let drivers = require_drivers!();
    // With no GPU, NVML gives 28 in 550 and 999 before. 550's CUDA would run on an older module.
    for (module, installed, before, after) in [
        (&drivers.v550, &drivers.v535, "18 803", "28 100"),
        (&drivers.v535, &drivers.v550, "18 100", "999 100"),
        (&drivers.v470, &drivers.v535, "18 100", "999 100"),
    ] {
        let env = installed.installed();
        module.copy_packages(&env, "*");
        installed.copy_packages(&env, "*");
        let run = |script: &str| module.run(&env, "", script);
        assert_eq!(run(START).ok().lines(), [before]);
        run("gpurun echo")
            .refuses(125, &[&module.version, &installed.version, "--shim-from", "reboot"]);
        let source = format!("--shim-from packages/*cuda1_{}*", module.version);
        let repaired = run(&format!("gpurun shim {source} -- {START}")).ok();
        assert!(repaired.stderr.contains("using the"), "{repaired}");
        assert_eq!(repaired.lines(), [after]);

        // From now on the cache serves.
        let found =
            run("gpurun shim -q -- sh -c 'readlink -f $(command -v nvidia-smi); nvidia-smi'");
        assert!(found.stdout.contains("/.cache/") && !found.stdout.contains("mismatch"), "{found}");
        let has_mps = run("ls home/.cache/gpurun/shim/*/bin").stdout.contains("mps-server");
        assert_eq!(has_mps, module.version != drivers.v470.version);
    }
}

#[test]
fn a_package_that_is_missing_is_named() {
    let Drivers { v535, v550, .. } = require_drivers!();
    let env = v535.installed();
    let run = |script: &str| v550.run(&env, "", &format!("rm -rf home/.cache; {script}"));
    v550.copy_packages(&env, "libcuda1_*");
    run("gpurun shim --shim-from packages/*").refuses(125, &["NVML still fails", "libnvidia-ml1"]);
    let output = run(&format!("gpurun shim --shim-from packages/* -- {START}")).ok();
    assert!(output.stdout == "18 100\n" && output.stderr.contains("libnvidia-ml1"), "{output}");

    v550.copy_packages(&env, "libnvidia-ml1_*");
    let lacking = "no libnvidia-ptxjitcompiler or nvidia-smi or nvidia-cuda-mps-control";
    run("gpurun shim --shim-from packages").ok().prints(&["using the", lacking]);
    v550.run(&env, "", "gpurun shim").ok().prints(&[lacking]);
    let cut = "truncate -s 1M home/.cache/gpurun/shim/package-*/usr/lib/*/nvidia/current/libnvidia-ml.so.550*";
    v550.run(&env, cut, "gpurun shim --shim-from packages")
        .refuses(125, &["is damaged", "delete", ".cache/gpurun/shim,"]);
    env.sh("rm packages/libcuda1_*").ok();
    run("gpurun shim --shim-from packages").refuses(125, &["no libcuda.so.550", "libcuda1"]);
}

#[test]
fn rpm_files_serve_too() {
    let Drivers { v535, v550, .. } = require_drivers!();
    let env = v535.installed();
    for (name, library) in
        [("nvidia-driver-cuda-libs", "libcuda"), ("libnvidia-ml", "libnvidia-ml")]
    {
        let (version, tree) = (&v550.version, v550.folder.join("tree"));
        let spec = format!(
            "Name: {name}\nVersion: {version}\nRelease: 1.el9\nSummary: test\nLicense: none\nAutoReqProv: no\n\
             %define __os_install_post true\n%define _binary_payload w1.zstdio\n%description\n%install\n\
             install -D -t %{{buildroot}}/usr/lib64 {tree:?}/usr/lib/*/nvidia/current/{library}.so.{version}\n\
             %files\n/usr/lib64/*\n"
        );
        fs::write(env.path("spec"), spec).unwrap();
        env.sh("rpmbuild --quiet -bb spec -D \"_topdir $PWD/rpm\"").ok();
    }
    let run = |source: &str| {
        v550.run(&env, "", &format!("gpurun shim -q --shim-from {source} -- {START}"))
    };
    env.write("cut.rpm", "not a package");
    run("cut.rpm").refuses(125, &["cannot unpack cut.rpm"]);
    assert_eq!(run("rpm/RPMS/*/nvidia-driver-cuda-libs*").silent().lines(), ["28 100"]);
}

#[test]
fn a_library_that_is_cut_short_is_named_and_never_loaded() {
    let driver = require_drivers!().v550;
    for library in ["libnvidia-ml", "libcuda"] {
        let env = driver.installed();
        env.sh(&format!("truncate -s 500K lib/{library}.so.1")).ok();
        let name = format!("{library}.so.{} is cut short", driver.version);
        driver.run(&env, "", "gpurun echo").refuses(125, &[&name]);
        driver.run(&env, "", "gpurun doctor; ls /dev/shm >&2").prints(&[&name]);
        assert_eq!(driver.run(&env, "", "gpurun -q --cpu-fallback ls /dev/shm").ok().stdout, "");
    }
}

#[test]
fn a_missing_device_file_is_no_mismatch() {
    let drivers = require_drivers!();
    for driver in [&drivers.v535, &drivers.v550] {
        let env = driver.installed();
        let run = |script: &str| driver.run(&env, "rm /dev/nvidia*", script);
        let output = run("gpurun echo").exits(125).says(&[
            "/dev/nvidiactl is missing",
            "--gpus",
            "nvidia-modprobe",
        ]);
        assert!(
            !output.stderr.contains("the libraries are") && !output.stderr.contains("reboot"),
            "{output}"
        );
        expect(
            &run("gpurun doctor --json").exits(1).json(),
            "device-files-missing",
            &[&driver.version],
        );
    }
}

#[test]
fn a_container_without_gpu_support_is_not_told_to_reboot() {
    let drivers = require_drivers!();
    for driver in [&drivers.v535, &drivers.v550] {
        let env = driver.installed();
        env.sh("rm lib/*").ok();
        // Docker hides the device files, and Apptainer does not.
        for setup in ["rm /dev/nvidia*", ""] {
            for command in ["echo", "shim", "doctor"] {
                let output = driver
                    .run(&env, setup, &format!("gpurun {command} 2>&1"))
                    .prints(&["--gpus", "--nv"]);
                assert!(output.status != 0 && !output.stdout.contains("reboot"), "{output}");
            }
        }
    }
}
