//! Coupled jobs, and ranks without a GPU.

use crate::support::*;

/// The lines of `component.c` without the host.
fn without_host(output: &Output) -> Vec<String> {
    let line = |line: &&str| {
        let (start, place) = line.rsplit_once(' ').unwrap();
        format!("{start} {}", place.split_once('/').unwrap().1)
    };
    output.lines().iter().map(line).collect()
}

const COUPLED: [&str; 4] = ["0 atm 0 4 0", "1 atm 0 4 1", "2 ocean 1 4 none", "3 ocean 1 4 none"];

#[test]
fn components_form_one_world_under_each_mpi() {
    let env = TestEnv::new(2);
    for (mpi, mpirun) in [("openmpi", "mpirun.openmpi"), ("mpich", "mpiexec.mpich")] {
        let model = mpi_program("component.c", mpi);
        let launched =
            env.sh(&format!("gpurun -q -n 2 {model} atm : -n 2 -g 0 {model} ocean")).ok();
        assert_eq!(without_host(&launched), COUPLED, "{mpi}");
        let wrapped =
            format!("{mpirun} -n 2 gpurun -q {model} atm : -n 2 gpurun -q -g 0 {model} ocean");
        assert_eq!(without_host(&env.sh(&wrapped).ok()), COUPLED, "{mpi}");
    }
}

#[test]
fn each_program_is_spread_over_the_gpus_whichever_mpi_starts_it() {
    let env = TestEnv::new(2);
    for mpirun in ["mpirun.openmpi", "mpiexec.mpich"] {
        let rank = |name| format!("-n 2 gpurun -q sh -c 'echo {name} $GPURUN_GPU'");
        let output = env.sh(&format!("{mpirun} {} : {}", rank("atm"), rank("xios"))).ok();
        assert_eq!(output.lines(), ["atm 0", "atm 1", "xios 0", "xios 1"]);
    }
}

#[test]
fn some_options_hold_for_one_component_and_the_others_for_the_job() {
    let env = TestEnv::new(3);
    let rank = "sh -c 'echo $GPURUN_RANK $A $GPURUN_DEVICE [${CUDA_VISIBLE_DEVICES-unset}] $0'";
    let output = env.sh(&format!(
        "gpurun -n 1 -g 2 --set A=1 {rank} : -c 1 -n 1 {rank} : --mpi none -q -n 1 -g 0 -- {rank} : -n 2"
    ));
    assert_eq!(output.silent().lines(), ["0 1 0 [0,1] sh", "1 0 [2] sh", "2 -1 [] :"]);
    env.sh("gpurun -n 1 true : -n 1 sh -c 'exit 7'").exits(7);
}

#[test]
fn a_colon_without_a_number_of_ranks_is_the_programs() {
    let env = TestEnv::new(1);
    for (line, printed) in [
        ("-n 1 echo a : b", "a : b"),
        ("-n 1 echo : -c 2 :", ": -c 2 :"),
        ("-n 1 -- echo a : -n 2 b", "a : -n 2 b"),
        ("echo a : b", "a : b"),
    ] {
        assert_eq!(env.sh(&format!("gpurun {line}")).silent().lines(), [printed]);
    }
    let ported = env.sh("gpurun -n 1 echo a : -x FOO -n 1 b").ok();
    assert_eq!(ported.says(&["starts no component", "--set"]).lines(), ["a : -x FOO -n 1 b"]);
}

#[test]
fn mistakes_in_components_stop_the_job_before_it_starts() {
    let env = TestEnv::new(2);
    let refuses = |line: &str, status, parts: &[&str]| {
        env.sh(&format!("gpurun {line}")).refuses(status, parts)
    };
    refuses("touch ran : -n 1 true", 2, &["component 1", "-n N", "--"]);
    refuses("-n 1 touch ran : -n 1", 2, &["component 2", "no program"]);
    refuses("-n 1 touch ran : -n auto true", 2, &["component 2", "-n N"]);
    refuses("-n 1 touch ran : -n 1 --bogus true", 2, &["--bogus"]);
    refuses("-n 1 touch ran : -n 1 ./absent", 127, &["./absent"]);
    refuses(
        "-n 1 --bind none touch ran : -n 1 --bind deal true",
        2,
        &["--bind=none", "--bind=deal", "once"],
    );
    refuses(&format!("-n 1 touch ran{}", " : -n 1 true".repeat(32)), 2, &["32 components"]);
    refuses("tune -n 1,2 touch ran : -n 1 true", 2, &["tune runs one program"]);
    let [one, other] = ["openmpi", "mpich"].map(|mpi| mpi_program("component.c", mpi));
    refuses(&format!("-n 1 {one} a : -n 1 {other} b"), 125, &["Open MPI", "MPICH", "one MPI"]);
    let script = repo("tests/programs/world.py");
    refuses(
        &format!("-n 1 {other} a : -n 1 python3 {script:?}"),
        125,
        &["Open MPI", "MPICH", "one MPI"],
    );
    assert!(!env.path("ran").exists());
    let without_mpi = env.sh(&format!("gpurun --dry-run -n 1 {one} a : -n 1 hostname"));
    without_mpi.ok().says(&["hostname has no MPI", "MPI_Init"]);
}

#[test]
fn a_rank_without_a_gpu_needs_no_driver_and_no_test() {
    let env = TestEnv::new(0);
    let rank = "sh -c 'echo $GPURUN_DEVICE [${CUDA_VISIBLE_DEVICES-unset}]'";
    assert_eq!(
        env.sh(&format!("LD_LIBRARY_PATH= gpurun -n 2 -g 0 {rank}")).silent().lines(),
        ["-1 []"; 2]
    );

    let env = TestEnv::new(2);
    let checked = env.sh("gpurun check -q --json -n 1 -g 0 : -n 2").ok().json();
    let tested: Vec<_> =
        checked["ranks"].as_array().unwrap().iter().map(|rank| rank["rank"].clone()).collect();
    assert_eq!(tested, [1, 2]);
    let output = env.sh(&format!("mpiexec.mpich -n 3 gpurun -q --check --gpu-ranks 1 {rank}")).ok();
    assert_eq!(output.lines(), ["-1 []", "-1 []", "0 [0]"]);
}

#[test]
fn plan_shows_components() {
    let env = TestEnv::new(0);
    let places = |options: &str| -> Vec<String> {
        let plan =
            env.sh(&format!("gpurun plan --topology node.toml --json {options}")).ok().json();
        let place = |rank: &serde_json::Value| {
            format!("{} {}", rank["gpus"], rank["cpus"].as_str().unwrap())
        };
        plan["ranks"].as_array().unwrap().iter().map(place).collect()
    };
    let expected = ["[0] 0-3", "[1] 20-23", "[] 4-19", "[] 24-39"];
    assert_eq!(places("-n 2 -c 4 : -n 2 -g 0"), expected);
    assert_eq!(places("--ranks-per-gpu 1 -c 4 ./atm : -n 2 -g 0 ./ocean"), expected);
    assert_eq!(places("-n 4 --gpu-ranks 0,2"), ["[0] 0-9", "[] 10-19", "[1] 20-29", "[] 30-39"]);
    let interleaved =
        env.sh("gpurun plan --topology node.toml -n 2 -c 2 : -n 1 -g 0 --membind interleave");
    interleaved.silent().prints(&[
        "NUMA  Memory      Near GPU",
        "none        yes",
        "interleave  N/A",
    ]);
    env.sh("gpurun plan --topology node.toml -n 2 --gpu-ranks 1-4")
        .ok()
        .says(&["local ranks 2-4", "only 2 ranks"]);
}
