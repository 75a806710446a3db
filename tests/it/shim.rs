//! A node whose kernel module is 570.172.08 and whose libraries are 580.173.02.

use gpurun::internal::sys::command::quote;

use crate::support::*;

const NEWER: &str = "580.173.02";

pub fn upgraded_env() -> TestEnv {
    let env = TestEnv::new(2);
    env.sh(&format!("rm lib/*.{DRIVER}")).ok();
    env.install_driver("lib", NEWER);
    env
}

/// A script that runs in a mount namespace where the kernel shows the module's version.
pub fn with_module(script: &str) -> String {
    let setup = format!(
        "mount -t tmpfs none /sys/module; mkdir /sys/module/nvidia; echo {DRIVER} >/sys/module/nvidia/version"
    );
    format!(
        "unshare -m bash -c {}",
        quote(format!("{setup}; mount -t tmpfs none /var/cache/apt; {script}"))
    )
}

fn build_package(env: &TestEnv) -> String {
    env.install_driver("package/usr/lib/x86_64-linux-gnu", DRIVER);
    env.write("package/DEBIAN/control", format!("Package: libnvidia-compute-570\nVersion: {DRIVER}-0ubuntu1\nArchitecture: all\nMaintainer: none\nDescription: stand-in\n"));
    env.script("package/usr/bin/nvidia-smi", "echo the matching one");
    let name = format!("libnvidia-compute-570_{DRIVER}-0ubuntu1_amd64.deb");
    // Other tests link to the same files meanwhile, which tar takes for a change.
    env.sh(&format!("cp -a package own && dpkg-deb -Znone -b own {name} && rm -r package own"))
        .ok();
    name
}

#[test]
fn forty_ranks_run_from_leftover_files_with_no_flag_and_no_root() {
    require!(root(), "root");
    let env = upgraded_env();
    env.install_driver("old", DRIVER);
    env.sh(&format!("cp old/*.{DRIVER} lib; patchelf --set-soname libnvidia-ptxjitcompiler.so.1 --output lib/libnvidia-ptxjitcompiler.so.{DRIVER} old/libcuda.so.{DRIVER}; cp {} device; install -d -o 65534 home state", device_program())).ok();
    let listing = || env.sh("stat -c '%N %s %Y' lib/*").ok().stdout;
    let before = listing();
    let output =
        env.sh(&with_module(&format!("{AS_NOBODY} gpurun -n 40 --mpi mpich ./device"))).ok();
    assert_eq!(output.tally(1), [20, 20]);
    let notes: Vec<&str> =
        output.messages().into_iter().filter(|line| !line.contains("share cores")).collect();
    assert!(
        matches!(notes[..], [line] if line.contains(DRIVER) && line.contains(NEWER) && line.contains("using")),
        "{output}"
    );
    env.sh("cd home/.cache/gpurun/shim; stat -c %a .; ls *").prints(&[
        "700\n",
        "libcuda.so\n",
        "libnvidia-ptxjitcompiler.so.1\n",
    ]);
    assert_eq!(listing(), before);
}

#[test]
fn a_package_serves_when_named_and_from_the_package_cache() {
    require!(root(), "root");
    let env = upgraded_env();
    let (package, device) = (build_package(&env), device_program());
    env.sh(&with_module(&format!("gpurun --shim-from {package} {device}"))).ok().says(&[&package]);
    env.sh(&with_module(&format!("gpurun --check -q {device}"))).silent();
    let cached = format!(
        "rm -r home; mkdir /var/cache/apt/archives; cp {package} /var/cache/apt/archives; gpurun shim -- nvidia-smi"
    );
    assert_eq!(env.sh(&with_module(&cached)).ok().stdout, "the matching one\n");
    env.write("broken.deb", "not a package");
    env.sh(&with_module("gpurun --shim-from broken.deb echo"))
        .refuses(125, &["cannot unpack broken.deb"]);
    env.sh(&with_module("gpurun --shim-from absent echo")).refuses(125, &["--shim-from absent"]);
}

#[test]
fn jobs_that_start_together_share_one_shim() {
    require!(root(), "root");
    let env = upgraded_env();
    let package = build_package(&env);
    let job = format!("gpurun -q --shim-from {package} {}", device_program());
    let output = env.sh(&with_module(&side_by_side(&env, 6, &job)));
    assert_eq!(output.silent().lines().len(), 6);
    assert_eq!(
        env.sh("ls -A home/.cache/gpurun/shim").lines().len(),
        2,
        "one unpacked package and one shim"
    );
}

#[test]
fn with_no_match_the_message_has_all_that_is_needed() {
    require!(root(), "root");
    let mut env = upgraded_env();
    // Container images leave empty files of other versions behind.
    env.write(&format!("lib/libcuda.so.{DRIVER}"), "");
    let parts = [
        DRIVER,
        NEWER,
        "/lib, ",
        "/var/cache/apt/archives",
        "NVIDIA-Linux-",
        "570.172.08.run -x --target",
        "--shim-from",
    ];
    env.sh(&with_module("gpurun -n 2 echo")).refuses(125, &parts);
    env.sh(&with_module("gpurun shim --env")).refuses(125, &parts);
    env.sh(&with_module("gpurun --shim off echo")).refuses(125, &[DRIVER, NEWER, "--shim off"]);
    // On a data-centre GPU the newer CUDA works all the same, and only NVML does not.
    env.change(|machine| machine.gpus.iter_mut().for_each(|gpu| gpu.forward_compatible = true));
    env.sh(&with_module(&format!("gpurun {}", device_program()))).ok().says(&["listed by CUDA"]);
}

#[test]
fn a_compat_library_is_bypassed_only_where_it_fails() {
    for (version, forward_compatible, repaired) in
        [("535.104.05", true, true), (NEWER, false, true), (NEWER, true, false)]
    {
        let env = TestEnv::with(vec![FakeGpu { forward_compatible, ..fake_gpu(0) }]);
        env.install_driver("compat", version);
        let output = env
            .sh(&format!(
                "rm compat/*ml*; LD_LIBRARY_PATH=$PWD/compat:$LD_LIBRARY_PATH gpurun {}",
                device_program()
            ))
            .ok();
        assert_eq!(
            output
                .messages()
                .iter()
                .filter(|line| line.contains(&format!("compat/libcuda.so.{version}")))
                .count(),
            usize::from(repaired),
            "{output}"
        );
    }
}

pub fn add_stub(env: &TestEnv) {
    env.sh("mkdir stubs; echo 'int cuInit(void) { return 34; }' | cc -xc - -shared -o stubs/libcuda.so; ln -s libcuda.so stubs/libcuda.so.1").ok();
}

#[test]
fn the_toolkits_stub_is_named_and_bypassed() {
    let env = TestEnv::new(1);
    add_stub(&env);
    let (path, device) = ("LD_LIBRARY_PATH=$PWD/stubs:$LD_LIBRARY_PATH", device_program());
    env.sh(&format!("{path} gpurun {device}")).ok().says(&["stub", "stubs/libcuda.so"]);
    // The leader of many ranks looks for the libraries earlier.
    let output = env.sh(&format!("{path} mpiexec.mpich -n 10 gpurun {device}")).ok();
    assert!(output.stderr.contains("stubs/libcuda.so is loaded"), "{output}");
}

#[test]
fn a_program_whose_rpath_defeats_the_shim_is_noticed_and_the_fix_works() {
    let env = TestEnv::new(1);
    add_stub(&env);
    env.sh(&format!(
        "cc {:?} -o device -ldl -Wl,--disable-new-dtags,-rpath,$PWD/stubs",
        repo("tests/programs/device.c")
    ))
    .ok();
    let start = "LD_LIBRARY_PATH=$PWD/stubs:$LD_LIBRARY_PATH gpurun";
    let output = env.sh(&format!("{start} ./device")).exits(1);
    let warning = output
        .messages()
        .into_iter()
        .find(|line| line.contains("DT_RPATH of ./device"))
        .unwrap_or_else(|| panic!("{output}"));
    assert!(warning.contains("LD_PRELOAD=") && warning.contains("--enable-new-dtags"));
    env.sh(&format!(
        "cc {:?} -o device -ldl -Wl,--enable-new-dtags,-rpath,$PWD/stubs && {start} ./device",
        repo("tests/programs/device.c")
    ))
    .ok()
    .says(&["stub"]);
}

#[test]
fn a_shell_can_be_set_up_whatever_its_paths_hold() {
    let env = TestEnv::new(1);
    add_stub(&env);
    let odd = r#"export XDG_CACHE_HOME="$PWD/it's a \`cache\`!" LD_LIBRARY_PATH="$PWD/stubs:$LD_LIBRARY_PATH:\$(touch x)" GPURUN_RANK=0"#;
    env.write(
        "user.csh",
        format!("eval \"`gpurun shim --env`\"\n{} 0\nprintenv LD_LIBRARY_PATH", device_program()),
    );
    for user in [
        format!(
            "eval \"$(gpurun shim --env)\"; {} 0 && printenv LD_LIBRARY_PATH",
            device_program()
        ),
        "tcsh -ef user.csh".into(),
    ] {
        env.sh(&format!("{odd}; {user}")).ok().prints(&[
            &uuid(0)[4..],
            "it's a `cache`!",
            ":$(touch x)\n",
        ]);
    }
    assert!(!env.path("x").exists());
}

#[test]
fn a_healthy_node_pays_nothing() {
    let mut env = TestEnv::new(1);
    // Starting CUDA would now be noticed.
    env.change(|machine| machine.hangs = vec!["cuInit".into()]);
    let output = env.sh("timeout 60 gpurun printenv LD_LIBRARY_PATH; gpurun shim --env; gpurun shim -- echo ran").silent();
    assert_eq!(output.stdout, format!("{}\nran\n", env.path("lib").display()));
    assert!(!env.path("home").exists());
}

#[test]
fn each_slurm_node_repairs_itself() {
    require!(root(), "root");
    let env = TestEnv::new(2);
    env.install_driver("lib", NEWER);
    let cluster = Cluster::up(env, "");
    cluster.env.change_on("n1", |machine| machine.module = NEWER.into());
    cluster.on("n2", &format!("mount -t tmpfs none /sys/module; mkdir /sys/module/nvidia; echo {DRIVER} >/sys/module/nvidia/version")).ok();
    let output = cluster.sh(&format!(
        "salloc -Q -N2 --ntasks-per-node=2 --gres=gpu:2 gpurun -n 4 --mpi none {}",
        device_program()
    ));
    assert_eq!(output.ok().says(&["n2: ", "using"]).tally(1), [1; 4]);
}

#[test]
fn a_stub_is_bypassed_where_the_drivers_files_carry_no_version() {
    let mut env = TestEnv::new(1).with_load();
    // As on WSL, where there is no kernel module either.
    env.sh("rm lib/*").ok();
    env.install_driver("lib", "1.1");
    env.sh("rm lib/lib*.so").ok();
    env.change(|machine| machine.module = "1.1".into());
    add_stub(&env);
    env.sh("cp -rP stubs short; mv short stubs/stubs; rm stubs/stubs/*.1").ok();
    let run = |start: &str| env.sh(&format!("{start} gpurun --check load sleep 0")).ok();
    for folders in ["$PWD/stubs:$PWD/lib", "$PWD/lib:$PWD/stubs", "$PWD/stubs/stubs:$PWD/lib"] {
        run(&format!("LD_LIBRARY_PATH={folders}")).says(&["stub", "using the"]);
    }
    env.sh("cp stubs/libcuda.so stubs/libnvidia-ml.so.1").ok();
    run("LD_LIBRARY_PATH=$PWD/stubs:$PWD/lib").says(&["stubs/libnvidia-ml.so.1", "using the"]);
}
