//! How a job ends: after a rank's failure, after the user's signal, and never by a tool's mistake.

use crate::support::*;

const UNTIL_READY: &str = "wait-until test -e ready0 -a -e ready1";

#[test]
fn ranks_that_save_after_the_users_signal_are_not_killed() {
    let case = |signal: &str, target: &str| {
        let env = TestEnv::new(2);
        let save = "sleep $((GPURUN_RANK * 5)); echo saved $GPURUN_RANK; exit 1";
        env.install("rank-with-trap.sh", "rank");
        env.install("wait-until.sh", "bin/wait-until");
        let output = env.sh(&format!(
            "set -m; gpurun -n 2 --mpi none ./rank {signal} '{save}' & {UNTIL_READY}; kill -{signal} -- {target}; wait $!"
        ));
        assert_eq!(output.exits(1).lines(), ["saved 0", "saved 1"], "{signal} to {target}");
    };
    std::thread::scope(|scope| {
        for (signal, target) in [("TERM", "$!"), ("TERM", "-$!"), ("USR1", "$!"), ("ALRM", "$!")] {
            scope.spawn(move || case(signal, target));
        }
    });
}

#[test]
fn a_failure_ends_the_children_of_every_ranks_script() {
    let env = TestEnv::new(2).with_mps();
    env.install("rank-with-children.sh", "rank");
    for options in ["", "--mps"] {
        env.sh(&format!("rm -f ready?; gpurun -n 2 --mpi none {options} ./rank")).exits(7);
        env.nothing_runs_within(5);
    }
}

#[test]
fn a_program_whose_script_dies_of_the_users_signal_gets_it_too() {
    let env = TestEnv::new(2);
    env.install("solver-that-saves-slowly.sh", "solver");
    env.install("wait-until.sh", "bin/wait-until");
    env.script("rank", "./solver; true");
    env.sh(&format!("gpurun -n 2 --mpi none ./rank & {UNTIL_READY}; kill $!; wait $!")).exits(143);
    env.nothing_runs_within(20);
    assert!(env.path("saved0").exists() && env.path("saved1").exists());
}

#[test]
fn processes_that_are_not_the_failed_jobs_are_left_alone() {
    let env = TestEnv::new(1);
    let later = "(sleep 1; touch $NAME) >/dev/null 2>&1 &";
    env.sh(&format!("NAME=before; {later} exec gpurun -n 1 --mpi none false")).exits(1);
    env.sh(&format!("NAME=after gpurun -n 1 --mpi none sh -c '{later}'")).ok();
    eventually("both have finished", 20, || {
        env.path("before").exists() && env.path("after").exists()
    });
}

#[test]
fn only_a_run_or_a_check_ends_the_job() {
    let env = TestEnv::new(2);
    let world = mpi_program("world.c", "mpich");
    env.write("bad.toml", "bnid = 1");
    let mistakes = [
        "status --jsno",
        "--jsno status",
        "topo --config bad.toml",
        "plan --mem 4G",
        "doctor --cuda x",
        "--verison",
        "stauts",
        "",
        "--dry-run --bogus true",
        "--dry-run --meet-timeout 0.1 ./absent",
    ];
    let all: String = mistakes.iter().map(|words| format!("gpurun {words} && exit 9\n")).collect();
    env.script("rank", &format!("if [ $PMI_RANK = 1 ]; then {all} fi; exec gpurun {world}"));
    let output = env.sh("timeout 60 mpiexec.mpich -n 2 ./rank").ok();
    assert_eq!(
        (output.lines(), output.messages().len()),
        (vec!["0 of 2 0", "1 of 2 1"], mistakes.len())
    );
    env.sh(&format!("timeout 60 mpiexec.mpich -n 1 {world} : -n 1 gpurun check --jsno")).exits(2);
}
