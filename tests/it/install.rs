//! Each way of installing gpurun, and the examples built against the result from outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::support::*;

/// Runs a script in the checkout with the developer's own environment. They share cargo's folder, so one at a time.
pub fn in_checkout(script: &str) -> Output {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut shell = Command::new("bash");
    // What cargo sets for a test would make build scripts run again.
    for (name, _) in std::env::vars().filter(|(name, _)| {
        name.starts_with("CARGO_PKG")
            || name.starts_with("CARGO_MANIFEST")
            || name.starts_with("MAKE")
    }) {
        shell.env_remove(name);
    }
    Output::of(shell.args(["-ec", script]).current_dir(repo(""))).ok()
}

/// An installation that was staged with `DESTDIR` and then moved, as a package is.
pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("installed");
        in_checkout(&format!(
            "rm -rf {root:?}; make install DESTDIR={root:?} PREFIX=/opt/gpurun; mv {root:?}/opt/gpurun {root:?}/moved"
        ));
        root.join("moved")
    });
    &PREFIX
}

/// The GPU of each rank in an example's output.
fn gpus_of(output: &Output) -> Vec<String> {
    output
        .lines()
        .iter()
        .filter(|line| line.starts_with("rank "))
        .map(|line| line.split(' ').nth(2).unwrap().to_owned())
        .collect()
}

/// Builds both examples with each MPI, by pkg-config and by CMake. Returns each program with its MPI.
fn build_examples(env: &TestEnv) -> Vec<(String, &'static str)> {
    let mut programs = Vec::new();
    env.sh(&format!("cp -r {:?} source", repo("examples"))).ok();
    env.install("build-examples.sh", "build-examples");
    let modulefiles = prefix().join("share/modulefiles");
    for mpi in ["openmpi", "mpich"] {
        env.sh(&format!("./build-examples {mpi} {modulefiles:?}")).ok();
        programs.extend(["pc", "cmake"].iter().flat_map(|tool| {
            ["device", "solver"].map(|name| (format!("{tool}-{mpi}/{name}"), mpi))
        }));
    }
    programs
}

#[test]
fn the_examples_get_the_same_gpus_with_and_without_the_wrapper() {
    let env = TestEnv::reference();
    let (programs, wrapper) =
        (build_examples(&env), prefix().join("bin/gpurun").display().to_string());
    let expected = [0, 0, 1, 1].map(uuid);
    for ((program, mpi), wrapper) in
        programs.iter().flat_map(|program| [(program, ""), (program, &wrapper)])
    {
        assert_eq!(
            gpus_of(&env.sh(&format!("mpirun.{mpi} -n 4 {wrapper} {program}")).ok()),
            expected,
            "{wrapper} {program}"
        );
    }
    let with_model = env.sh("pc-mpich/solver model.pt");
    assert!(with_model.status != 0 && with_model.stderr.contains("-DHAVE_FTORCH"), "{with_model}");
    require!(root(), "root");
    let cluster = Cluster::up(env, "");
    for ((program, mpi), wrapper) in
        programs.iter().flat_map(|program| [(program, ""), (program, &wrapper)])
    {
        let plugin = if *mpi == "mpich" { "pmi2" } else { "pmix" };
        let output = cluster
            .sh(&format!(
                "srun -N2 --ntasks-per-node=2 --gres=gpu:2 --mpi={plugin} {wrapper} {program}"
            ))
            .ok();
        assert_eq!(gpus_of(&output), [0, 1, 16, 17].map(uuid), "{wrapper} {program}");
    }
}

#[test]
fn the_library_has_a_soname_and_exports_only_its_own_names() {
    let library = prefix().join("lib/libgpurun.so");
    assert_eq!(
        gpurun::internal::sys::elf::Linking::read(&library).unwrap().soname.as_deref(),
        Some("libgpurun.so.1")
    );
    let env = TestEnv::new(0);
    let exported = env.sh(&format!("nm -D --defined-only -j {library:?}")).ok();
    assert_eq!(
        exported.lines(),
        [
            "gpurun_attach",
            "gpurun_device",
            "gpurun_ensure_cuda",
            "gpurun_gpus",
            "gpurun_last_error",
            "gpurun_release",
            "gpurun_version"
        ]
    );
    env.sh(&format!("echo 'int main() {{ return gpurun_device() >= GPURUN_CPU; }}' | c++ -Wall -Werror -include {:?} -xc++ - -xnone {library:?}", prefix().join("include/gpurun.h"))).ok();
}

#[test]
fn man_pages_and_completions_have_every_option() {
    let (env, share) = (TestEnv::new(0), prefix().join("share"));
    let completion =
        std::fs::read_to_string(share.join("bash-completion/completions/gpurun")).unwrap();
    for command in ["", "topo", "plan", "status", "check", "doctor", "shim", "report", "tune"] {
        let page =
            share.join(format!("man/man1/{}.1", format!("gpurun-{command}").trim_end_matches('-')));
        let page = std::fs::read_to_string(page).unwrap().replace("\\-", "-");
        for option in env.options_of(command) {
            assert!(page.contains(&option) && completion.contains(&option), "{command} {option}");
        }
        assert!(page.contains("--no-config") && !page.contains("--no-driver-timeout"), "{command}");
    }
    assert!(completion.contains("--no-nic") && completion.contains("--no-launcher-arg"));
}

#[test]
fn the_module_has_help_and_may_be_linked_into_a_sites_tree() {
    let (env, prefix) = (TestEnv::new(0), prefix().canonicalize().unwrap());
    env.install("load-module.sh", "load-module");
    let installed = prefix.join("share/modulefiles/gpurun");
    env.sh(&format!(
        "mkdir -p file/gpurun chain/gpurun folder copy
        ln -s {installed:?}/* file/gpurun/1; ln -s ../../file/gpurun/1 chain/gpurun/2
        ln -s {installed:?} folder; cp -r {installed:?} copy"
    ))
    .ok();
    for tree in ["file", "chain", "folder"] {
        let output = env.sh(&format!("./load-module $PWD/{tree}")).ok().prints(&["srun gpurun"]);
        assert_eq!(output.stdout.lines().next(), prefix.join("bin").to_str(), "{tree}");
    }
    env.sh("./load-module $PWD/file").ok().prints(&["MANPATH=unset"]);
    env.sh("MANPATH=/man ./load-module $PWD/file").ok().prints(&["/share/man:/man\n"]);
    let copied = env.sh("./load-module $PWD/copy").exits(1);
    assert!(copied.stderr.contains("do not copy it"), "{copied}");
}

#[test]
fn the_command_loads_only_libc() {
    let needed =
        gpurun::internal::sys::elf::Linking::read(&prefix().join("bin/gpurun")).unwrap().needed;
    let is_glibc = |name: &String| name.ends_with("libc.so.6") || name.starts_with("ld-");
    assert!(needed.iter().all(is_glibc), "{needed:?}");
}

#[test]
fn the_command_does_not_search_for_libc() {
    let command = prefix().join("bin/gpurun");
    let output = TestEnv::new(0).sh(&format!("LD_DEBUG=libs {command:?} --version")).ok();
    assert!(output.stderr.contains("calling init"), "{output}");
    assert!(!output.stderr.contains("trying file"), "{output}");
}

#[test]
fn a_checkout_that_has_been_moved_still_links() {
    let env = TestEnv::new(0);
    env.write("old/Cargo.toml", "[package]\nname = \"moved\"\nedition = \"2024\"\n");
    env.write("old/src/main.rs", "fn main() {}");
    let (old, new) = (env.path("old"), env.path("a new place"));
    let build = "cargo build -q --release --target-dir target";
    in_checkout(&format!(
        "cp --parents build.rs src/api/packaging/link-order.ld {old:?}; cd {old:?}; {build}
        mv {old:?} {new:?}; cd {new:?}; echo >>src/main.rs; {build}"
    ));
    let layout = env.sh("readelf -dSW 'a new place/target/release/moved'").ok();
    layout.prints(&[".text.start", "/$LIB/libc.so.6"]);
}

#[test]
fn the_command_is_linked_for_a_quick_start() {
    let command = prefix().join("bin/gpurun");
    let layout = TestEnv::new(0).sh(&format!("readelf -hSW {command:?}")).ok();
    layout.prints(&["EXEC (Executable file)", ".text.start"]);
}

#[test]
fn uninstall_removes_what_was_installed_and_nothing_else() {
    let env = TestEnv::new(0);
    env.write("a prefix/bin/other", "");
    let prefix = env.path("a prefix");
    in_checkout(&format!(
        "make install PREFIX={prefix:?}; test -x {prefix:?}/bin/gpurun; make uninstall PREFIX={prefix:?}"
    ));
    assert_eq!(env.sh("find 'a prefix' ! -type d").stdout, "a prefix/bin/other\n");
}

/// Runs the reference job with the gpurun in a folder.
fn runs_the_main_job(env: &TestEnv, bin: &str) {
    assert_eq!(
        env.sh(&format!("{bin}/gpurun -q -n 40 --mpi mpich {SHOW}")).ok().tally(1),
        [20, 20]
    );
}

#[test]
fn the_wheel_has_the_native_command_and_the_module() {
    let env = TestEnv::reference();
    // mpi4py is Debian's, built with Open MPI.
    env.sh("python3 -m venv --system-site-packages venv").ok();
    in_checkout(&format!(
        "{:?} wheel -q --no-index -w {:?} .",
        env.path("venv/bin/pip"),
        env.path("wheels")
    ));
    env.sh("venv/bin/pip install -q --no-index wheels/gpurun_hpc-*.whl && head -c 4 venv/bin/gpurun | grep -q ELF").ok();
    runs_the_main_job(&env, "venv/bin");
    for start in ["gpurun -n 4", "mpirun.openmpi -n 4"] {
        let output = env
            .sh(&format!(
                ". venv/bin/activate; {start} python {:?}",
                repo("examples/estimate_pi.py")
            ))
            .ok()
            .prints(&["4 ranks: pi is about 3.1"]);
        assert_eq!(gpus_of(&output), [0, 0, 1, 1].map(uuid));
    }
    let version = env.sh("venv/bin/python -c 'import gpurun; print(gpurun.__version__)'").ok();
    assert_eq!(version.lines(), [env!("CARGO_PKG_VERSION")]);
    env.write("venv/etc/gpurun.toml", "gpu-ids = 0");
    let both = "venv/bin/gpurun printenv GPURUN_GPU; venv/bin/python -c 'import gpurun; print(gpurun.device())'";
    assert_eq!(env.sh(&format!("unset GPURUN_CONFIG; {both}")).ok().stdout, "0\n0\n");
}

#[test]
fn the_tarball_runs_elsewhere_without_the_systems_hwloc() {
    let env = TestEnv::reference();
    in_checkout(&format!(
        "make dist; tar -xzf ${{CARGO_TARGET_DIR:-target}}/dist/gpurun-{}-*.tar.gz -C {:?} --one-top-level=unpacked --strip-components=1",
        env!("CARGO_PKG_VERSION"),
        env.path("")
    ));
    runs_the_main_job(&env, "unpacked/bin");
    env.sh("PATH=/usr/bin:/bin unpacked/bin/gpurun-test-gpu 1 1").prints(&["1 of 1 ranks"]);
    let own_glibc = "mkdir glibc; cp $(cc -print-file-name=libc.so.6) glibc; LD_LIBRARY_PATH=glibc";
    env.sh(&format!("{own_glibc} ldd unpacked/bin/gpurun")).ok().prints(&["glibc/libc.so.6"]);
    require!(root(), "root");
    let hide = "mount --bind /dev/null $(realpath $(pkg-config --variable=libdir hwloc)/libhwloc.so.15); bin/gpurun true 2>&1 | grep -q libhwloc.*tarball";
    let uses = "unpacked/bin/gpurun printenv GPURUN_GPU && PYTHONPATH=unpacked/lib/python python3 -c \"import gpurun; print(gpurun.device())\"";
    assert_eq!(env.sh(&format!("unshare -m sh -c '{hide} && {uses}'")).ok().stdout, "1\n1\n");
}

#[test]
fn cargo_installs_it_from_a_path_and_from_git() {
    let env = TestEnv::reference();
    let folder: PathBuf = env.path("").components().collect();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("git-install");
    in_checkout(&format!("tests/programs/cargo-install.sh {folder:?} {target:?}"));
    runs_the_main_job(&env, "from-path/bin");
    runs_the_main_job(&env, "from-git/bin");
}

#[test]
fn several_fortran_targets_build_with_ninja_and_with_make() {
    let env = TestEnv::new(1);
    env.write("source/main.f90", "use gpurun\nprint '(i0)', gpurun_device()\nend");
    env.write(
        "source/part.f90",
        "integer function part()\nuse gpurun\npart = gpurun_device()\nend",
    );
    let program = |name: &str| {
        format!(
            "find_package(gpurun REQUIRED)
            add_executable({name} ${{CMAKE_SOURCE_DIR}}/main.f90)
            target_link_libraries({name} PRIVATE gpurun::fortran)\n"
        )
    };
    let project = "cmake_minimum_required(VERSION 3.15)\nproject(many ${FIRST})\nfind_package(gpurun)\nenable_language(Fortran)\nadd_subdirectory(inner)\n";
    let library =
        "add_library(part SHARED part.f90)\ntarget_link_libraries(part PRIVATE gpurun::fortran)";
    env.write("source/CMakeLists.txt", [project, &program("a"), &program("b"), library].concat());
    env.write("source/inner/CMakeLists.txt", program("c"));
    for (generator, first) in [("Ninja", "Fortran"), ("Ninja", "C"), ("Unix Makefiles", "Fortran")]
    {
        let configure =
            format!("cmake -G '{generator}' -DFIRST={first} -DCMAKE_PREFIX_PATH={:?}", prefix());
        env.sh(&format!(
            "rm -rf build; {configure} -S source -B build && cmake --build build -j 4"
        ))
        .ok();
        assert_eq!(env.sh("build/a && build/b && build/inner/c").ok().stdout, "0\n0\n0\n");
    }
}
