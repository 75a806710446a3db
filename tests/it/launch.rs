//! `gpurun -n` and wrapping under Open MPI, MPICH and gpurun's own launcher.

use crate::support::*;

const LAUNCHERS: [&str; 3] = ["--mpi openmpi", "--mpi mpich", "--mpi none"];

#[test]
fn programs_of_either_mpi_form_one_world() {
    let env = TestEnv::new(2);
    for source in ["world.c", "world.f90"] {
        for (mpi, mpirun) in [("openmpi", "mpirun.openmpi"), ("mpich", "mpiexec.mpich")] {
            let program = mpi_program(source, mpi);
            for start in [
                "gpurun -n 4".into(),
                "gpurun -n 4 env X=1".into(),
                format!("{mpirun} -n 4 gpurun"),
            ] {
                let output = env.sh(&format!("{start} {program}")).ok();
                assert_eq!(
                    output.lines(),
                    ["0 of 4 0", "1 of 4 0", "2 of 4 1", "3 of 4 1"],
                    "{start} {program}"
                );
            }
        }
    }
}

#[test]
fn an_mpi_reached_through_another_library_is_found() {
    let env = TestEnv::new(1);
    let source = repo("tests/programs/world.c");
    env.write(
        "main.c",
        "int solve(int, char **); int main(int argc, char **argv) { return solve(argc, argv); }",
    );
    env.sh(&format!("mpicc.mpich -shared -fPIC -Dmain=solve {source:?} -o lib/libsolve.so && cc main.c -Llib -lsolve -o solver")).ok();
    assert_eq!(env.sh("gpurun -n 2 ./solver").ok().column(2), ["2", "2"]);
}

#[test]
fn a_python_script_gets_one_world() {
    let output =
        TestEnv::new(2).sh(&format!("gpurun -n 2 python3 {:?}", repo("tests/programs/world.py")));
    assert_eq!(output.ok().lines(), ["0 of 2 0", "1 of 2 1"]);
}

#[test]
fn the_ranks_search_paths_are_the_users() {
    let env = TestEnv::new(1);
    env.script("bin/python3", "echo mine $LD_LIBRARY_PATH");
    for launcher in LAUNCHERS {
        assert_eq!(
            env.sh(&format!("gpurun -n 1 {launcher} python3")).ok().stdout,
            format!("mine {}\n", env.path("lib").display())
        );
    }
}

#[test]
fn a_script_with_no_mpirun_at_hand_is_not_split_silently() {
    TestEnv::new(2)
        .sh("mkdir bare; PATH=$PWD/bare bin/gpurun -n 2 /bin/sh -c :")
        .ok()
        .says(&["no mpirun", "--mpi none"]);
}

#[test]
fn an_mpirun_is_asked_for_its_version_once_however_often_path_leads_to_it() {
    let env = TestEnv::new(2);
    env.sh("mkdir site && ln -s site alias").ok();
    env.script("site/mpiexec", "echo asked >>calls; echo 'mpiexec version 1.8.0'");
    let path = "$PWD/site:$PWD/alias:$PWD/site";
    let output = env.sh(&format!("PATH={path} bin/gpurun -n 2 --mpi mpich --dry-run /bin/true"));
    assert!(output.ok().stdout.starts_with("mpiexec -n 2"));
    assert_eq!(env.sh("cat calls").stdout, "asked\n");
}

#[test]
fn the_wrong_launcher_is_refused_and_the_right_one_named() {
    let env = TestEnv::new(2);
    let (open, mpich) = (mpi_program("world.c", "openmpi"), mpi_program("world.f90", "mpich"));
    env.sh(&format!("mpirun.openmpi -n 4 gpurun {mpich}"))
        .refuses(125, &["uses MPICH", "mpiexec.mpich"]);
    env.sh(&format!("mpiexec.mpich -n 4 gpurun {open}")).refuses(125, &["uses Open MPI", "mpirun"]);
    env.sh(&format!("gpurun -n 4 --launcher local {open}")).refuses(125, &["--mpi none"]);
    env.sh(&format!("gpurun -n 4 --launcher mpiexec.mpich {open}")).refuses(125, &["Open MPI"]);
    env.sh(&format!("gpurun -n 4 --mpi mpich {open}")).refuses(2, &["links Open MPI"]);
    let farm = env.sh(&format!("mpirun.openmpi -n 2 gpurun --mpi none {mpich}")).ok();
    assert_eq!(farm.lines(), ["0 of 1 0", "0 of 1 1"]);
}

#[test]
fn forty_ranks_run_on_few_cores_with_one_warning_and_one_nvml_start() {
    for launcher in LAUNCHERS {
        let env = TestEnv::new(4);
        let output = env.sh(&format!("taskset -c 0 gpurun -n 40 {launcher} sh -c 'echo $GPURUN_GPU $GPURUN_DEVICE $(taskset -p $$ | cut -d: -f2)'"));
        let output = output.ok().says(&["40 ranks share cores"]);
        assert_eq!(
            (output.tally(0), output.column(1), output.column(2)),
            (vec![10; 4], vec!["0"; 40], vec!["1"; 40])
        );
        assert_eq!(env.logged("nvmlInit"), 1);
    }
}

#[test]
fn stdin_and_exit_codes_pass_through() {
    let env = TestEnv::new(2);
    for launcher in LAUNCHERS {
        let output = env.sh(&format!(
            "echo hello | gpurun -n 2 {launcher} sh -c '[ $GPURUN_RANK = 1 ] || cat'"
        ));
        assert_eq!(output.ok().stdout, "hello\n");
        env.sh(&format!("gpurun -n 2 {launcher} sh -c 'exit $((3 * GPURUN_RANK))'")).exits(3);
    }
    env.sh("gpurun sh -c 'kill -TERM $$'; exit $?").exits(143);
}

#[test]
fn signals_reach_the_ranks() {
    for launcher in LAUNCHERS {
        let env = TestEnv::new(2);
        env.install("rank-with-trap.sh", "rank");
        env.install("wait-until.sh", "bin/wait-until");
        let job = format!("gpurun -n 2 {launcher} ./rank USR1 'echo got it; exit'");
        let ready = "wait-until test -e ready0 -a -e ready1";
        let output = env.sh(&format!("{job} & {ready}; kill -USR1 $!; wait $!"));
        assert_eq!(output.stdout.matches("got it").count(), 2, "{launcher}: {output}");
    }
}

#[test]
fn local_ranks_end_with_a_failed_peer_and_with_their_launcher() {
    let env = TestEnv::new(2);
    env.sh("gpurun -n 2 --mpi none bash -c '[ $GPURUN_RANK = 0 ] && { sleep 0.3; exit 7; }; trap \"\" TERM; exec sleep 600'").exits(7);
    env.install("wait-until.sh", "bin/wait-until");
    env.sh("gpurun -n 1 --mpi none sh -c 'echo $$ > new; mv new pid; exec sleep 600' & wait-until test -e pid; kill -KILL $!").ok();
    let pid = env.read("pid").trim().parse().unwrap();
    eventually("the rank has ended", 5, || !is_running(pid));
}

#[test]
fn the_layout_options_give_the_count() {
    let env = TestEnv::new(3);
    for launcher in LAUNCHERS {
        for (options, ranks) in [
            ("--ranks-per-gpu 2", 6),
            ("--ranks-per-gpu 2 --gpu-ids 0,2", 4),
            ("--ntasks-per-node 5", 5),
            ("-np 2 -N 1", 2),
        ] {
            assert_eq!(
                env.sh(&format!("gpurun {options} {launcher} {SHOW}")).ok().lines().len(),
                ranks,
                "{options} {launcher}"
            );
        }
    }
    let tagged = env.sh("gpurun -n 1 --mpi mpich --launcher-arg -prepend-rank echo hi");
    assert_eq!(tagged.ok().stdout, "[0] hi\n");
}

#[test]
fn arguments_may_be_as_long_as_under_mpirun() {
    let env = TestEnv::new(1);
    let words = r#"-n : '' %41 "$(yes '{"a b": 1}' | head -c 90000)" $(seq -f 'x:%g' 500) $'\xff'"#;
    env.script("rank", r#"printf '%s\0' "$@" | md5sum"#);
    let expected = env.sh(&format!("./rank {words}")).ok().stdout;
    for launcher in LAUNCHERS {
        let output = env.sh(&format!("gpurun -n 2 {launcher} ./rank {words}")).ok();
        assert_eq!(output.stdout, expected.repeat(2), "{launcher}");
    }
}
