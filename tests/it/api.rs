//! The per-rank call, through an installed library.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use gpurun::internal::sys::{list_dir, signals};

use crate::install::prefix;
use crate::shim::{upgraded_env, with_module};
use crate::support::*;

/// Builds `api.c` in the test's folder as `./api`, which prints `RANK UUID DEVICE CPUS` or the error.
fn with_program(env: TestEnv) -> TestEnv {
    build_c(&env, "api");
    env
}

fn build_c(env: &TestEnv, name: &str) {
    let flags = format!(
        "$(PKG_CONFIG_PATH={:?} pkg-config --cflags --libs gpurun)",
        prefix().join("lib/pkgconfig")
    );
    let source = repo(&format!("tests/programs/{name}.c"));
    env.sh(&format!("cc -Wall -Werror {source:?} {flags} -pthread -ldl -o {name}")).ok();
}

/// Builds a Fortran program in the test's folder as `./a.out`.
fn build_fortran(env: &TestEnv, name: &str) {
    env.sh(&format!(
        "gfortran -std=f2008 -Wall -Werror -fcheck=all {0}/include/gpurun.f90 {1:?} -L{0}/lib -Wl,-rpath,{0}/lib -lgpurun",
        prefix().display(),
        repo(&format!("tests/programs/{name}.f90"))
    ))
    .ok();
}

/// A Python that finds the installed module.
fn interpreter() -> String {
    format!("PYTHONDONTWRITEBYTECODE=1 PYTHONPATH={:?} python3", prefix().join("lib/python"))
}

pub fn python(code: &str) -> String {
    format!("{} -c {}", interpreter(), gpurun::internal::sys::command::quote(code))
}

pub fn python_program(name: &str) -> String {
    format!("{} {:?}", interpreter(), repo("tests/programs").join(name))
}

/// Four GPUs, of which the first two are next to CPU 0 and the others next to CPU 1.
pub fn two_sided() -> TestEnv {
    TestEnv::with(
        (0..4).map(|gpu| FakeGpu { cpus: vec![gpu as u32 / 2], ..fake_gpu(gpu) }).collect(),
    )
}

#[test]
fn the_header_is_generated_from_the_code() {
    let config = cbindgen::Config::from_file(repo("src/api/packaging/cbindgen.toml")).unwrap();
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(repo("src/api/c.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    if std::env::var_os("WRITE_HEADER").is_some() {
        std::fs::write(repo("src/api/gpurun.h"), &header).unwrap();
    }
    assert!(std::fs::read(repo("src/api/gpurun.h")).unwrap() == header, "run make header");
}

#[test]
fn ranks_meet_bind_all_their_threads_and_print_nothing() {
    let env = with_program(TestEnv::reference());
    for start in [
        "mpiexec.mpich -n 4",
        "mpirun.openmpi -n 4",
        "gpurun -q -n 4",
        "gpurun -q -n 4 --expose all",
    ] {
        let output = env.sh(&format!("taskset -c 0,1 {start} ./api")).ok();
        assert_eq!(
            (output.column(1), output.stderr.as_str()),
            (bare_uuids(&[0, 0, 1, 1]).iter().map(String::as_str).collect(), ""),
            "{start}"
        );
    }
    assert_eq!(env.logged("nvmlInit"), 4, "under gpurun the call makes no second plan");
    assert_eq!(env.sh("taskset -c 0,1 mpiexec.mpich -n 2 ./api").ok().column(3), ["1", "1"]);
}

#[test]
fn the_ordinal_is_right_under_any_mask_and_with_mixed_models() {
    let env = with_program(TestEnv::with(vec![
        FakeGpu { free_mib: 9000, ..fake_gpu(0) },
        FakeGpu { free_mib: 20000, name: "Faster".into(), speed: 9, ..fake_gpu(1) },
        fake_gpu(2),
    ]));
    let cases = [
        (String::new(), 2, "2"),
        ("CUDA_VISIBLE_DEVICES=1,0".into(), 1, "1"),
        ("CUDA_VISIBLE_DEVICES=1,0 CUDA_DEVICE_ORDER=PCI_BUS_ID".into(), 1, "0"),
        (format!("CUDA_VISIBLE_DEVICES={},{}", uuid(2), uuid(0)), 2, "0"),
        // A mask that was changed after gpurun set it.
        ("gpurun env CUDA_VISIBLE_DEVICES=1".into(), 0, "0"),
    ];
    for (setup, gpu, ordinal) in cases {
        let output = env.sh(&format!("{setup} ./api")).ok();
        assert_eq!(
            [output.column(1)[0], output.column(2)[0]],
            [&bare_uuids(&[gpu])[0], ordinal],
            "{setup}"
        );
    }
    assert_eq!(env.sh("./api 1").ok().column(2), ["0"]);
}

#[test]
fn errors_are_returned_with_a_fix_in_the_librarys_words() {
    let env = with_program(TestEnv::reference());
    let cases = [
        (
            "./api 0 20G",
            "error -2: 1 rank needs 20 GiB, and there is room for 0: GPU 0 has 11 GiB free; lower gpu_mem or add wait_for_gpu",
        ),
        ("./api 0 lots", "error -3: invalid value 'lots' for 'gpu_mem':"),
        ("./api 7", "error -3: gpu_ids 7 names no GPU"),
        ("gpurun ./api 0", "error -3: this process has been placed on GPU 1 already"),
        ("mpiexec.mpich -n 3 ./api 0,1 20G", "error -2: 3 ranks need 20 GiB each"),
    ];
    for (command, error) in cases {
        let output = env.sh(command).ok();
        assert!(
            output.stderr.is_empty()
                && !output.stdout.is_empty()
                && output.lines().iter().all(|line| line.starts_with(error)),
            "{command}: {output}"
        );
    }
}

#[test]
fn the_call_makes_a_claim() {
    let script = "import gpurun, subprocess; print(gpurun.device(), flush=True); subprocess.run('gpurun status --json | grep -c has_cl[a]im.:.true', shell=True)";
    assert_eq!(TestEnv::reference().sh(&python(script)).ok().stdout, "1\n1\n");
}

#[test]
fn fortran_has_the_long_form_and_stops_only_in_the_short_one() {
    let env = TestEnv::reference();
    build_fortran(&env, "api");
    let listed = format!(
        "0 11264 2 {} 27648 Stand-in GPU\n-3 this process has been placed on GPU 0 already",
        uuid(1)
    );
    env.sh("./a.out").ok().prints(&[&listed]);
    env.sh("CUDA_VISIBLE_DEVICES= ./a.out").refuses(125, &["no GPU"]);
}

#[test]
fn python_imports_nothing_heavy_and_gives_the_details() {
    let program = python_program("attach_details.py");
    let output = TestEnv::reference().sh(&format!("CUDA_VISIBLE_DEVICES=1,0 {program}")).ok();
    assert_eq!(output.stdout, "1 0 11264 1 None ()\n[(1, 11264, 81920), (0, 27648, 81920)]\n");

    let output = TestEnv::reference().sh(&format!("CUDA_VISIBLE_DEVICES=9 {}", python("import gpurun; print(gpurun.attach(cpu_fallback=True).device); gpurun.ensure_cuda()"))).exits(1);
    assert!(
        output.stdout == "-1\n"
            && output.stderr.contains("gpurun.Error: CUDA_VISIBLE_DEVICES hides every GPU")
            && output.stderr.contains("unset"),
        "{output}"
    );
}

#[test]
fn plain_python_repairs_a_driver_mismatch_in_its_own_process() {
    require!(root(), "root");
    let env = upgraded_env();
    let run = |script: &str| {
        env.sh(&with_module(&format!(
            "PATH=/usr/bin {}",
            python(&format!("import ctypes, gpurun\n{script}"))
        )))
    };
    assert!(
        run("gpurun.ensure_cuda()")
            .exits(1)
            .stderr
            .contains("module is 570.172.08, but the libraries are 580.173.02")
    );
    env.install_driver("old", DRIVER);
    env.sh(&format!("cp old/*.{DRIVER} lib")).ok();
    let start = "print(ctypes.CDLL('libcuda.so.1').cuInit(0))";
    assert_eq!(run(start).ok().stdout, "804\n");
    assert_eq!(run(&format!("print(gpurun.device()); {start}")).ok().stdout, "0\n0\n");
    assert_eq!(run(&format!("gpurun.ensure_cuda(); {start}")).ok().stdout, "0\n");
    assert!(
        run(&format!("{start}; gpurun.device()")).exits(1).stderr.contains("start it under gpurun")
    );
}

#[test]
fn a_sub_communicator_is_placed_without_the_other_ranks() {
    let groups = require!(example("groups"), "the feature mpi");
    let output = TestEnv::new(2).sh(&format!("mpirun.openmpi -n 5 {groups:?}")).ok();
    assert_eq!(output.column(2), [0, 0, 1, 1].map(uuid));
    assert_eq!(output.column(8), ["2"; 4]);
}

#[test]
fn python_can_try_again_after_a_failure_and_takes_a_list_of_gpus() {
    let program = python_program("attach_after_failures.py");
    let env = TestEnv::new(4);
    assert_eq!(env.sh(&program).ok().stdout, "False False False 1 1 ");
    let output =
        env.sh(&format!("mpiexec.mpich -outfile-pattern out%r -n 2 env {program}; cat out0 out1"));
    assert_eq!(output.ok().stdout, "False False False 1 1 False False False 3 3 ");
}

#[test]
fn a_signal_ends_pythons_wait_only_if_its_handler_raises() {
    let program = python_program("attach_with_signals.py");
    // The second waits for a rank that never comes.
    for rank in ["", "PALS_APID=$$ PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=2"] {
        let output = TestEnv::reference().sh(&format!("{rank} timeout 60 env {program}")).ok();
        assert_eq!(
            (output.stdout.as_str(), output.stderr.as_str()),
            ("noted\ninterrupted True\n", "")
        );
    }
}

#[test]
fn a_rank_that_calls_late_gets_its_place() {
    let program = python_program("attach_late.py");
    let output =
        TestEnv::reference().sh(&format!("taskset -c 0,1 mpiexec.mpich -n 2 env {program}"));
    assert_eq!(output.ok().lines(), ["0 0 0", "1 1 1"]);
}

/// `threads.c` as a program that calls the library, and prints `GPU CPUS default` and its warnings.
pub fn openmp_program() -> String {
    let (include, lib) = (prefix().join("include"), prefix().join("lib"));
    let flags = format!("-I{0} -L{1} -Wl,-rpath,{1}", include.display(), lib.display());
    let options = format!("cc -Wall -Werror -fopenmp -DATTACH {flags} -lgpurun");
    compiled("threads.c", "threads-attach", &options.split(' ').collect::<Vec<_>>())
}

#[test]
fn a_main_thread_that_openmp_has_pinned_is_not_taken_for_the_ranks_mask() {
    let (env, program) = (TestEnv::new(2), openmp_program());
    for setting in ["OMP_PROC_BIND=true", "OMP_PLACES=cores"] {
        let output = env.sh(&format!("{setting} taskset -c 0,1 mpiexec.mpich -n 2 {program}")).ok();
        let warning = format!("with {} set", setting.split('=').next().unwrap());
        assert!(output.lines()[0].starts_with(&warning), "{output}");
        assert_eq!(output.lines()[1..], ["0 0 default", "1 1 default"]);
    }
}

#[test]
fn a_caller_that_ignores_sigchld_can_use_the_helper() {
    let env = TestEnv::with(vec![
        fake_gpu(0),
        FakeGpu { name: "Faster".into(), speed: 9, ..fake_gpu(1) },
    ]);
    let script =
        python("import gpurun; gpurun.ensure_cuda(); print(gpurun.attach(gpu_ids=1).device)");
    assert_eq!(env.sh(&format!("env --ignore-signal=CHLD {script}")).ok().stdout, "0\n");
}

#[test]
fn all_ranks_can_try_again_after_the_leaders_wait_was_interrupted() {
    let program = python_program("attach_after_interrupt.py");
    let output = TestEnv::reference().sh(&format!("timeout 60 mpiexec.mpich -n 2 env {program}"));
    assert_eq!(output.ok().lines(), ["0 0 ()", "1 1 ()"]);
}

/// What `attach_configured.py` prints after `start`, where the site's file holds `site`.
#[track_caller]
fn attach_at_site(env: &TestEnv, site: &str, start: &str, options: &str) -> String {
    env.write("site.toml", site);
    let program = python_program("attach_configured.py");
    let script = format!("GPURUN_CONFIG=site.toml {start} env {program} '{{{options}}}'");
    env.sh(&script).silent().lines().join("\n")
}

#[test]
fn the_library_obeys_the_files_unless_the_caller_says_otherwise() {
    let env = TestEnv::new(4);
    for (site, start, options, expected) in [
        ("gpu-ids = 2\nntasks = 8\nquiet = true\nmps = false", "", "", "0 2"),
        ("gpu-ids = 2\n[partition.a]\ngpu-ids = 3", "SLURM_JOB_PARTITION=a", "", "0 3"),
        ("gpu-ids = 2", "", r#""gpu_ids": 1"#, "0 1"),
        ("gpu-ids = 2", "", r#""ignore_config": ["gpu_ids"]"#, "0 0"),
        ("not TOML", "", r#""ignore_config": "all""#, "0 0"),
        ("map-gpu = [3]", "", "", "0 3"),
        ("map-gpu = [3]", "", r#""gpu_ids": 1"#, "0 1"),
        ("gpu-ids = 2", "gpurun --gpu-ids 1", "", "0 1"),
    ] {
        assert_eq!(attach_at_site(&env, site, start, options), expected, "{site} with {options}");
    }
    let without_gpu =
        |options| attach_at_site(&env, "cpu-fallback = true", "CUDA_VISIBLE_DEVICES=", options);
    assert!(without_gpu("").starts_with("0 None"));
    assert!(without_gpu(r#""cpu_fallback": false"#).starts_with("error: no GPU"));
    assert!(without_gpu(r#""ignore_config": "nic""#).starts_with("error: 'nic' is not an option"));

    let error = attach_at_site(&env, "\ngpu-ids = 7", "", "");
    assert!(error.ends_with("the configuration sets gpu-ids (site.toml: line 2)"), "{error}");
}

#[test]
fn what_the_library_cannot_take_from_a_file_is_only_a_warning() {
    let env = TestEnv::new(2);
    let two_nodes = "PMI_RANK=0 PMI_SIZE=2 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1";
    for (site, start, warning) in [
        (
            "gpu-ids = 1\nmps = true\nset = ['A=1', 'B=2']",
            "",
            "0 1 | the library cannot apply mps (site.toml: line 2), set (site.toml: line 3);",
        ),
        (
            "gpu-ids = 1\nnewer-key = 1",
            "",
            "0 1 | a key is ignored: site.toml: line 2: unknown key",
        ),
        ("gpu-ids = 1\nbind none", "", "0 0 | a file is ignored: site.toml: line 2"),
        (
            "gpu-ids = 1\nwait-for-gpu = true",
            two_nodes,
            "0 1 | this job does not wait: wait-for-gpu",
        ),
    ] {
        let printed = attach_at_site(&env, site, start, "");
        assert!(printed.starts_with(warning), "{printed}");
    }
    let ranks = attach_at_site(&env, "nic = true\nmap-gpu = [1, 0]", "mpiexec.mpich -n 2", "");
    assert_eq!(ranks.matches("cannot apply nic").count(), 1, "{ranks}");
    assert!(ranks.starts_with("0 1") && ranks.contains("\n1 0"), "{ranks}");
}

#[test]
fn each_language_finds_the_file_of_its_installation() {
    let (env, installed) = (TestEnv::new(3), prefix().display());
    env.write("site/etc/gpurun.toml", "gpu-ids = 2");
    env.write("etc/gpurun.toml", "gpu-ids = 1");
    let call = "use gpurun\ncharacter(9) :: ignored\ncall get_command_argument(1, ignored)\n\
        call gpurun_attach(ignore_config=ignored)\nprint '(i0)', gpurun_device()\nend";
    env.write("main.f90", call);
    env.sh(&format!(
        "cp -r {installed}/lib site; link=\"-Lsite/lib -Wl,-rpath,$PWD/site/lib -lgpurun\"
        cc -I{installed}/include {:?} $link -pthread -ldl -o c
        gfortran {installed}/include/gpurun.f90 main.f90 $link -o fortran",
        repo("tests/programs/api.c")
    ))
    .ok();
    let run = |program: &str| env.sh(&format!("unset GPURUN_CONFIG; {program}")).ok();
    assert_eq!(run("./c").column(2), ["2"]);
    assert_eq!(run("./fortran; ./fortran gpu_ids").stdout, "2\n0\n");
    let device = "python3 -c 'import gpurun; print(gpurun.device())'";
    assert_eq!(run(&format!("PYTHONPATH=site/lib/python {device}")).stdout, "2\n");

    // A Rust program is in no installation, and takes that of the command on PATH.
    let groups = require!(example("groups"), "the feature mpi");
    assert_eq!(run(&format!("mpirun.openmpi -n 2 {groups:?}")).column(2), [uuid(1)]);
}

/// What `attach_and_release.py` prints after `start`.
#[track_caller]
fn take_steps(start: &str, steps: &str) -> Vec<String> {
    let env = two_sided();
    let program = python_program("attach_and_release.py");
    let output = env.sh(&format!("taskset -c 0,1 {start} env {program} {steps}")).ok();
    output.stdout.lines().map(str::to_owned).collect()
}

#[test]
fn release_ends_the_claim_and_the_binding_and_the_next_call_places_afresh() {
    let steps = r#"release '{"gpu_ids": 3}' '{"gpus": 2}' release '{"gpus": 2, "gpu_ids": "0-1"}'"#;
    let lines = take_steps("", steps);
    assert_eq!(
        lines[..2],
        ["mask=unset cpus=0,1 claimed=", "devices=3 mask=unset cpus=1 claimed=3"]
    );
    assert!(lines[2].contains("placed on 1 GPU already, not on 2; release it first"), "{lines:?}");
    assert_eq!(lines[3..], [&lines[0], "devices=0,1 mask=unset cpus=0 claimed=0,1"]);

    assert_eq!(
        take_steps("gpurun -g 2 --gpu-ids 1,2", r#"{} release '{"gpu_ids": 2}'"#),
        [
            "devices=0,1 mask=1,2 cpus=0,1 claimed=1,2",
            "mask=1,2 cpus=0,1 claimed=",
            "devices=1 mask=1,2 cpus=1 claimed=2"
        ]
    );
    let supervised = take_steps("gpurun --label", "release");
    assert!(supervised[0].starts_with("0: warning: the claim stays"), "{supervised:?}");
    assert!(supervised[1].ends_with("claimed=0"), "{supervised:?}");
}

#[test]
fn release_undoes_the_memory_policy() {
    let policy = "print(open('/proc/self/numa_maps').read().split()[1])";
    let code = format!(
        "import gpurun; {policy}; gpurun.attach(membind='strict'); {policy}; gpurun.release(); {policy}"
    );
    let output = TestEnv::new(1).sh(&format!("taskset -c 0 env {}", python(&code))).ok();
    assert_eq!(output.stdout, "default\nbind:0\ndefault\n");
}

#[test]
fn set_mask_leaves_cuda_only_the_placements_gpus() {
    let steps =
        r#"'{"gpu_ids": 1}' '{"set_mask": true}' release '{"gpu_ids": 3, "set_mask": true}' cuda"#;
    assert_eq!(
        take_steps("env CUDA_VISIBLE_DEVICES=3,1", steps),
        [
            "devices=1 mask=3,1 cpus=0 claimed=1",
            "devices=0 mask=1 cpus=0 claimed=1",
            "mask=3,1 cpus=0,1 claimed=",
            "devices=0 mask=3 cpus=1 claimed=3",
            "cuda 3"
        ]
    );
    let lines = take_steps("", r#"'{"gpu_ids": 2, "set_mask": true}' release"#);
    assert_eq!(lines, ["devices=0 mask=2 cpus=1 claimed=2", "mask=unset cpus=0,1 claimed="]);
}

#[test]
fn a_notebook_is_told_when_it_does_not_have_its_gpu_alone() {
    let lines = take_steps("", r#"{} '{"exclusive_gpu": true}'"#);
    assert!(
        lines[1].contains("without that exclusive_gpu or jobs_per_gpu; release it"),
        "{lines:?}"
    );

    let env = TestEnv::new(1);
    let mut jobs = Jobs::new(&env);
    jobs.run("holder", "--exclusive-gpu");
    let output = env.sh(&python("import gpurun; gpurun.attach(set_mask=True)")).ok();
    assert!(output.stderr.contains("RuntimeWarning") && output.stderr.contains("reserved GPU 0"));
}

#[test]
fn set_mask_is_right_with_mixed_models_and_renumbers_other_variables() {
    let faster = FakeGpu { name: "Faster".into(), speed: 9, ..fake_gpu(1) };
    let (env, ask) = (TestEnv::with(vec![fake_gpu(0), faster]), python_program("asking.py"));
    let output = env.sh(&format!(r#"{ask} '{{"gpu_ids": 0, "set_mask": true}}'"#)).ok();
    assert!(output.stdout.starts_with("0 0 "), "{output}");

    let code = python(
        "import gpurun, os; gpurun.attach(set_mask=True); \
         print(*map(os.getenv, ['GPURUN_DEVICE', 'KOKKOS_DEVICE_ID', 'ACC_DEVICE_NUM']))",
    );
    let start = "gpurun --expose all --unset ACC_DEVICE_NUM env";
    assert_eq!(TestEnv::reference().sh(&format!("{start} {code}")).ok().stdout, "0 0 None\n");
}

#[test]
fn once_cuda_has_started_the_mask_is_neither_set_nor_put_back() {
    let (set, late) =
        (r#"'{"set_mask": true}'"#, "error: set_mask comes too late: CUDA has started");
    let lines = take_steps("", &format!("cuda {set} {{}} {set}"));
    assert!(lines[1].starts_with(late) && lines[3].starts_with(late), "{lines:?}");
    assert_eq!(lines[2], "devices=0 mask=unset cpus=0 claimed=0");

    // A notebook's cell is run again, also after a release.
    let first = r#"'{"gpu_ids": 2, "set_mask": true}'"#;
    let lines = take_steps("", &format!("{first} cuda {first} release {set}"));
    assert_eq!([&lines[0], &lines[2], &lines[5]], ["devices=0 mask=2 cpus=1 claimed=2"; 3]);
    assert!(lines[3].starts_with("warning: CUDA has started, so CUDA_VISIBLE_DEVICES stays"));
    assert_eq!(lines[4], "mask=2 cpus=0,1 claimed=");
}

#[test]
fn each_language_has_several_gpus_release_and_the_version() {
    let (env, version) = (TestEnv::new(4), env!("CARGO_PKG_VERSION"));
    build_c(&env, "release");
    build_fortran(&env, "release");
    for program in ["./release", "./a.out"] {
        assert_eq!(env.sh(program).ok().stdout, format!("{version}\n1 2 1,2\n0 1 0\n"));
    }
    let code =
        python("import gpurun; print(gpurun.__version__, gpurun.attach(gpus='auto').devices)");
    assert_eq!(env.sh(&code).ok().stdout, format!("{version} (0, 1, 2, 3)\n"));
}

/// Starts a script that runs until its standard input is closed, as `wait` does.
fn start(env: &TestEnv, script: &str) -> Child {
    env.command(script).stdin(Stdio::piped()).spawn().unwrap()
}

#[test]
fn the_sharing_options_work_and_are_named_as_in_the_library() {
    let busy = |gpu, busy, free_mib| FakeGpu { busy, free_mib, ..fake_gpu(gpu) };
    let env = TestEnv::with(vec![busy(0, 90, 81920), busy(1, 50, 60000), busy(2, 5, 40000)]);
    let ask = |options: &str| {
        env.sh(&format!("{} '{{{options}}}'", python_program("asking.py"))).ok().stdout
    };
    let mut holder = start(&env, "gpurun -q --gpu-ids 0 --jobs-per-gpu 1 sh -c '>held; cat'");
    eventually("the GPU is held", 60, || env.path("held").exists());
    let reserved = format!("error: the job needs 1 GPU, but pid {} of", holder.id());
    for (options, expected) in [
        ("", "1 "),
        (r#""prefer": "idle""#, "2 "),
        (r#""max_busy": 10"#, "2 "),
        (r#""max_busy": 0, "gpu_ids": 2"#, "error: the job needs 1 GPU, but GPU 2 is 5% busy"),
        (r#""gpu_ids": 0"#, "0 "),
        (r#""gpu_ids": 0, "honor_claims": true"#, &reserved),
        (r#""gpu_ids": 0, "jobs_per_gpu": 2"#, &reserved),
        (r#""gpu_ids": 0, "exclusive_gpu": true"#, &reserved),
        (r#""max_busy": 101"#, "error: invalid value '101' for 'max_busy'"),
        (r#""jobs_per_gpu": 0"#, "error: jobs_per_gpu=0 is out of range"),
        (r#""gpus": "all""#, "error: invalid value 'all' for 'gpus'"),
    ] {
        let printed = ask(options);
        assert!(printed.starts_with(expected) && !printed.contains("--"), "{options}: {printed}");
    }
    let site = "honor-claims = true\ngpu-ids = 0";
    assert!(attach_at_site(&env, site, "", "").starts_with(&reserved));
    assert!(attach_at_site(&env, site, "", r#""honor_claims": false"#).starts_with("0 0"));
    holder.wait().unwrap();
}

#[test]
fn an_interrupted_call_leaves_the_line_and_a_release_lets_the_next_start() {
    let env = TestEnv::new(1);
    let waiter =
        |name| start(&env, &format!("exec env {} {name}", python_program("wait_in_line.py")));
    let has_waiters = |count: usize| {
        let is_bell =
            |path: &&PathBuf| path.metadata().is_ok_and(|file| file.file_type().is_fifo());
        eventually("the line has its length", 60, || {
            list_dir(env.path("state")).iter().filter(is_bell).count() == count
        });
    };
    let says = |name: &str, text: &str| eventually(text, 60, || env.read(name) == text);

    let holder = waiter("holder");
    says("holder", "placed");
    let first = waiter("first");
    has_waiters(1);
    let second = waiter("second");
    has_waiters(2);
    signals::send(first.id(), libc::SIGINT);
    says("first", "interrupted");
    has_waiters(1);
    assert_eq!(env.read("second"), "");
    env.write("holder.release", "");
    says("second", "placed");
    env.write("second.release", "");
    for mut process in [holder, first, second] {
        assert!(process.wait().unwrap().success());
    }
}
