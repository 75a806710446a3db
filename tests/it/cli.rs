//! Arguments, configuration files, and what a single process receives.

use crate::support::*;

#[test]
fn one_process_takes_the_freest_gpu_and_nothing_is_printed() {
    let env = TestEnv::reference();
    assert_eq!(env.sh(&format!("gpurun {SHOW}")).silent().stdout, "0 1 1 0\n");
    assert_eq!(env.sh(&format!("gpurun --gpu-ids 0 {SHOW}")).silent().stdout, "0 0 0 0\n");
    assert_eq!(
        env.sh(&format!("gpurun --gpu-ids {} {SHOW}", &uuid(0)[..8])).silent().stdout,
        "0 0 0 0\n"
    );
}

#[test]
fn the_variables_of_a_rank() {
    let output = TestEnv::reference()
        .sh("KOKKOS_VISIBLE_DEVICES=1 taskset -c 0 gpurun --expose all env")
        .silent();
    let uuid = format!("GPURUN_GPU_UUID={}", uuid(1));
    let expected = "CUDA_VISIBLE_DEVICES=0,1 CUDA_DEVICE_ORDER=PCI_BUS_ID GPURUN_RANK=0 GPURUN_LOCAL_RANK=0 GPURUN_LOCAL_SIZE=1 \
        GPURUN_DEVICE=1 GPURUN_GPU=1 GPURUN_CPUS=0 GPURUN_NUMA=0 OMP_NUM_THREADS=1 JAX_LOCAL_DEVICE_IDS=1 KOKKOS_DEVICE_ID=1 \
        ACC_DEVICE_NUM=1 OMP_DEFAULT_DEVICE=1 GMX_GPU_ID=1";
    for line in expected.split(' ').chain([uuid.as_str()]) {
        assert!(output.lines().contains(&line), "{line} is missing\n{output}");
    }
    assert!(
        !output.stdout.contains("KOKKOS_VISIBLE_DEVICES") && !output.stdout.contains("HWLOC"),
        "{output}"
    );
}

#[test]
fn set_reaches_the_placement_the_program_and_its_arguments() {
    let output = TestEnv::new(2).sh("gpurun -n 1 --set CUDA_VISIBLE_DEVICES=1 --set 'A=x y' sh -c 'echo $GPURUN_GPU $A {gpurun:A}'");
    assert_eq!(output.silent().stdout, "1 x y x y\n");
    TestEnv::new(1).sh("gpurun --set 1A=x true").refuses(2, &["1A=x", "BATCH=32"]);
}

#[test]
fn closed_streams_are_not_taken_by_gpuruns_own_files() {
    let env = TestEnv::new(2);
    env.sh("gpurun -v -n 2 --mpi none --report touch ran <&- >&- 2>&-; ls ran gpurun-report/report.html").ok();
}

#[test]
fn options_end_at_the_program_and_only_the_exact_placeholder_is_replaced() {
    let output = TestEnv::reference()
        .sh("gpurun --expose all echo -n4 -v cuda:{gpurun:device} '{device}' '{gpurun:x}' -- topo");
    let output = output.ok().says(&["{gpurun:x} has no value"]);
    assert_eq!(output.stdout, "-n4 -v cuda:1 {device} {gpurun:x} -- topo\n");
}

#[test]
fn a_program_may_be_named_like_a_subcommand() {
    let env = TestEnv::new(1);
    env.script("bin/plan", "echo mine");
    assert_eq!(env.sh("gpurun -- plan; gpurun bin/plan").silent().stdout, "mine\nmine\n");
    env.sh("gpurun --topology node.toml plan -np 2").silent().prints(&["2 ranks on 2 GPUs"]);
}

#[test]
fn bad_input_gets_one_line_and_starts_nothing() {
    let env = TestEnv::new(2);
    env.write("data", "");
    env.sh(r"printf '#!/bin/sh\r\necho hi\r\n' > dos.sh; chmod +x dos.sh").ok();
    let cases: &[(&str, u8, &[&str])] = &[
        ("", 2, &["no program"]),
        ("-n 4", 2, &["no program"]),
        ("-n 4 ./absent", 127, &["./absent", "no such program"]),
        ("data", 127, &["write ./data"]),
        ("./data", 126, &["./data", "chmod"]),
        ("./bin", 126, &["folder"]),
        ("./dos.sh", 126, &["dos2unix"]),
        ("--bnd none echo", 2, &["--bnd", "--bind"]),
        ("--bind tight echo", 2, &["tight", "auto, deal, none"]),
        ("-n 0 echo", 2, &["'0'", "whole number"]),
        ("-n -3 echo", 2, &["'-3'"]),
        ("-n 70000 echo", 2, &["70000", "65536"]),
        ("-n auto echo", 2, &["Slurm job"]),
        ("-n 4 -N 2 echo", 2, &["node"]),
        ("-n 4 --ranks-per-gpu 2 echo", 2, &["--ranks-per-gpu"]),
        ("-c $'two\\nlines' echo", 2, &["two"]),
        ("--gpu-mem 11 echo", 2, &["'11'", "11G"]),
        ("--gpu-ids 5 echo", 2, &["--gpu-ids 5", "GPUs 0-1"]),
        ("--gpu-ids first echo", 2, &["first"]),
        ("--gpus-per-rank 3 echo", 125, &["3", "2 GPUs"]),
        ("--gpus 2 echo", 2, &["--gpus", "--gpu-ids"]),
        ("--mem=4G echo", 2, &["--gpu-mem"]),
        ("--wait echo", 2, &["--wait-for-gpu"]),
        ("-n 2 --launcher nosuch echo", 2, &["nosuch"]),
        ("-n 2 --topology absent.toml echo", 2, &["absent.toml"]),
        ("--config absent.toml echo", 2, &["absent.toml"]),
        ("mpirun -n 2 echo", 2, &["mpirun [its options] gpurun PROGRAM"]),
        ("plan -n 2 ./solver", 2, &["./solver", "takes no program"]),
        ("plan", 2, &["-n N"]),
        ("plan -n 65537", 2, &["65536"]),
        ("plan -n 2 --mps yes", 2, &["yes", "--mps=on"]),
        ("topo extra", 2, &["extra", "--topology extra"]),
        ("status 0", 2, &["takes no program; remove it"]),
    ];
    for (arguments, status, parts) in cases {
        env.sh(&format!("gpurun {arguments}")).refuses(*status, parts);
    }
}

#[test]
fn later_configuration_layers_win() {
    let env = TestEnv::new(4);
    env.write("site.toml", "gpu-ids = [0]\nexpose = 'all'\nverbose = true\n");
    env.write("home/.config/gpurun/config.toml", "\u{feff}gpu_ids = '1,3'\r\nverbose = false\r\n");
    env.write("job.toml", "gpu-ids = 2");
    let run =
        |flags| env.sh(&format!("GPURUN_CONFIG=site.toml gpurun {flags} {SHOW}")).silent().stdout;
    assert_eq!(run(""), "0 1 1,3 0\n");
    assert_eq!(run("--config job.toml"), "0 2 2 0\n");
    assert_eq!(run("--gpu-ids 3 --config job.toml"), "0 3 3 0\n");
}

#[test]
fn a_configuration_file_can_hold_the_whole_launch() {
    let env = TestEnv::new(0);
    env.write("case/job.toml", "ranks-per-gpu = 2\ntopology = '../node.toml'\nquiet = true\n");
    assert_eq!(
        env.sh(&format!("gpurun --config case/job.toml {SHOW}")).silent().column(1),
        ["0", "0", "1", "1"]
    );
    assert_eq!(
        env.sh(&format!("gpurun --config case/job.toml -n 2 {SHOW}")).silent().column(1),
        ["0", "1"]
    );
    assert_eq!(
        env.sh(&format!("mpiexec.mpich -n 2 gpurun --config case/job.toml {SHOW}"))
            .silent()
            .column(1),
        ["0", "1"]
    );
}

#[test]
fn a_fault_in_a_configuration_file_is_placed() {
    let env = TestEnv::new(1);
    let cases: [(&str, &[&str]); 5] = [
        ("\nbnid = 'none'", &["line 2", "'bnid'", "'bind'"]),
        ("bind = 'tight'", &["line 1", "tight"]),
        ("quiet = 'yes'", &["true or false"]),
        ("mem = '4G'", &["--gpu-mem"]),
        ("bind none", &["line 1", "bind none"]),
    ];
    for (text, parts) in cases {
        env.write("job.toml", text);
        env.sh("gpurun --config job.toml -n 2 echo").refuses(2, &[parts, &["job.toml"]].concat());
    }
}

#[test]
fn a_rehearsal_sets_the_environment_binds_nothing_and_says_so() {
    let env = TestEnv::new(0);
    let output = env.sh("nproc; gpurun --topology node.toml sh -c 'echo $GPURUN_CPUS $OMP_NUM_THREADS; env -i nproc'").ok().says(&["rehearsal"]);
    let lines: Vec<&str> = output.stdout.lines().collect();
    assert_eq!((lines[1], lines[0]), ("20-39 20", lines[2]));
}

#[test]
fn a_dry_run_starts_nothing() {
    let env = TestEnv::reference();
    env.sh("gpurun --dry-run touch 'a b'")
        .ok()
        .prints(&["CUDA_VISIBLE_DEVICES=1 ", " touch 'a b'\n"]);
    env.sh("gpurun --dry-run -n 2 --mpi mpich touch made")
        .ok()
        .prints(&["mpiexec.mpich -n 2", "2 ranks on 2 GPUs"]);
    assert_eq!(
        env.sh("gpurun --dry-run --json -n 2 touch made").ok().json()["ranks"][1]["gpus"][0],
        1
    );
    assert!(!env.path("made").exists() && !env.path("a b").exists());
}

#[test]
fn verbose_prints_the_placement_on_stderr_and_offers_mps() {
    let output = TestEnv::new(4).sh("gpurun -v -n 40 true").ok();
    assert_eq!(output.stdout, "");
    assert!(
        output.stderr.contains("40 ranks on 4 GPUs")
            && output.stderr.contains("10 ranks time-share a GPU; --mps"),
        "{output}"
    );
}

#[test]
fn a_closed_pipe_is_no_error() {
    let output = TestEnv::new(0)
        .sh("set -o pipefail; gpurun plan -n 5000 --json --topology node.toml | head -c 1");
    assert_eq!(output.silent().stderr, "");
}

#[test]
fn the_nearest_nic_is_exported() {
    let env = TestEnv::new(0);
    let table = repo("tests/fixtures/two-sockets.txt");
    let run = |flag| {
        env.sh(&format!("gpurun -q -n 4 {flag} --topology {table:?} sh -c 'echo $GPURUN_RANK $GPURUN_NIC $UCX_NET_DEVICES $NCCL_IB_HCA'"))
    };
    assert_eq!(run("").lines(), ["0 mlx5_0", "1 mlx5_1", "2 mlx5_2", "3 mlx5_2"]);
    assert_eq!(run("--nic").lines()[1], "1 mlx5_1 mlx5_1:1");
}

#[test]
fn the_command_reference_names_every_option() {
    let (env, reference) =
        (TestEnv::new(0), std::fs::read_to_string(repo("docs/commands.md")).unwrap());
    let commands = env
        .sh("gpurun -h | sed -n '/^Commands:/,/^$/s/^  \\([a-z]*\\) .*/\\1/p' | grep -v help")
        .ok();
    for command in commands.lines().into_iter().chain([""]) {
        assert!(
            reference.contains(&format!("gpurun {command}")),
            "docs/commands.md lacks {command}"
        );
        for option in env.options_of(command) {
            assert!(reference.contains(&option), "docs/commands.md lacks {option}");
        }
    }
}
