//! How a step of `gpurun -n` ends, and with which status.

use super::*;

on_each_slurm!(
    the_status_is_that_of_the_rank_that_failed,
    a_rank_that_fails_before_mpi_init_ends_the_rest,
    ranks_may_finish_saving_after_a_signal,
    every_rank_gets_a_signal_once,
    the_ranks_own_text_ends_nothing,
);

const JOB: &str = "-N2 --ntasks-per-node=2 --gres=gpu:2";
const UNTIL_READY: &str = "wait-until test -e ready.$SLURM_JOB_ID.0 -a -e ready.$SLURM_JOB_ID.1";

fn the_status_is_that_of_the_rank_that_failed(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    cluster.env.script("rank", "[ $GPURUN_RANK = $1 ] && eval \"$2\"; eval \"$3\"; sleep 100");
    let exited = cluster.batch(JOB, "gpurun -n 4 ./rank 2 'exit 3'").exits(3);
    assert!(exited.stderr.contains("srun: error: n2: task 2: Exited with exit code 3"), "{exited}");
    cluster.allocate(JOB, "gpurun -n 4 ./rank 0 'kill -SEGV $$'").exits(139);
    cluster.allocate(JOB, "gpurun -n 4 ./rank 1 'exit 200' \"trap '' TERM\"").exits(200);
    cluster.allocate(JOB, "gpurun -n 4 sh -c 'exit $GPURUN_RANK'").exits(3);
    cluster.sh("gpurun -n 2 --launcher srun --launcher-arg=--gpus=2 ./rank 1 'exit 4'").exits(4);
    // The user has said that the others are to finish.
    let spared = "gpurun -n 4 --launcher-arg=-K0 ./rank 1 'exit 3' 'sleep 2; echo done; exit'";
    assert_eq!(cluster.allocate(JOB, spared).exits(3).lines(), ["done"; 3]);
    assert_eq!(cluster.sh("squeue -h -s").stdout, "");
}

fn a_rank_that_fails_before_mpi_init_ends_the_rest(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    cluster.env.script("rank", "[ $GPURUN_RANK = 3 ] && exit 7; exec $1");
    for mpi in ["openmpi", "mpich"] {
        let launch = format!("gpurun -n 4 --mpi {mpi} ./rank {}", mpi_program("world.c", mpi));
        cluster.allocate(JOB, &launch).exits(7);
    }
    // On the second node not even gpurun starts.
    cluster.env.script("prolog", "[ $(hostname) = n1 ]");
    let launch = "gpurun -n 4 --launcher-arg=--task-prolog=$PWD/prolog sleep 1000";
    cluster.allocate(JOB, launch).exits(1);
    // A site's script in front of srun.
    cluster.env.script("bin/srun", "/usr/bin/srun \"$@\"");
    cluster.allocate(JOB, "gpurun -n 4 --mpi none ./rank 'sleep 1000'").exits(143);
}

fn ranks_may_finish_saving_after_a_signal(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), CGROUPS);
    // The slow rank takes longer than Slurm's KillWait, and a second signal would cut it short.
    cluster.env.install("slurm-rank-that-saves.sh", "saver");
    cluster.env.install("wait-until.sh", "bin/wait-until");
    let signals =
        ["scancel -s TERM $SLURM_JOB_ID", "scancel -s USR1 $SLURM_JOB_ID", "kill -TERM $!"];
    let body = |signal: &str| {
        format!("gpurun -q -n 2 ./saver & {UNTIL_READY}; sleep 0.2; {signal}; wait $!")
    };
    for signal in signals {
        let output = cluster.allocate(JOB, &body(signal)).exits(1);
        assert_eq!(
            (output.lines(), output.messages()),
            (vec!["saved"; 2], vec![]),
            "{signal}: {output}"
        );
    }
}

/// Slurm signals every process of a step, its process group, or only its tasks, by the plugin that tracks them.
fn every_rank_gets_a_signal_once(slurm: Slurm) {
    for proctrack in ["linuxproc", "pgid", "cgroup"] {
        let cluster = slurm.up(TestEnv::new(2).with_mps(), &format!("PROCTRACK={proctrack}"));
        cluster.env.install("count_signals.py", "count.py");
        cluster.env.install("wait-until.sh", "bin/wait-until");
        for (start, signal) in [
            ("gpurun -n 2", "scancel -s USR1 $SLURM_JOB_ID"),
            ("srun gpurun --mps", "scancel -s USR1 $SLURM_JOB_ID"),
            // As at the time limit, when gpurun has become the batch script.
            ("gpurun -n 2", "kill $!; scancel -s TERM $SLURM_JOB_ID"),
        ] {
            let body = format!("{start} -q python3 count.py & {UNTIL_READY}; {signal}; wait $!");
            let output = cluster.allocate("-N1 -n2 --gres=gpu:1", &body);
            assert_eq!(output.ok().lines(), ["1", "1"], "{proctrack}: {start}; {signal}");
        }
    }
}

fn the_ranks_own_text_ends_nothing(slurm: Slurm) {
    let cluster = slurm.up(TestEnv::new(2), "");
    let line = "srun: error: n1: task 0: Exited with exit code 1";
    cluster.env.script(
        "rank",
        &format!(
            "[ $GPURUN_RANK = 0 ] && (echo '{line}'; seq 100000; printf '\\377') >&2; sleep 2"
        ),
    );
    cluster.allocate(JOB, "gpurun -n 4 --mpi none ./rank 2>errors").ok();
    let expected = format!("(echo '{line}'; seq 100000; printf '\\377') | cmp - errors");
    cluster.env.sh(&expected).ok();
}
