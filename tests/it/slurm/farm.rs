//! `gpurun farm` in a job, where its tasks are steps.

use super::*;
use crate::farm::{counts, env_with_tasks, record, sorted, tasks_in_state};

on_each_slurm!(
    killed_and_resumed_each_task_succeeds_exactly_once,
    tasks_get_the_nodes_that_their_ranks_need,
);

const JOB: &str = "-N2 --ntasks-per-node=2 --gres=gpu:2";

fn killed_and_resumed_each_task_succeeds_exactly_once(slurm: Slurm) {
    let cluster = slurm.up(env_with_tasks(2), CGROUPS);
    let env = &cluster.env;
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    env.write("tasks", names.map(|name| format!("./task {name}\n")).concat() + "./saver");
    env.install("farm-that-is-killed.sh", "killed.sh");
    cluster.submit(&format!("{JOB} killed.sh")).ok();
    assert_eq!(env.sh("sort -k2 first | cut -d' ' -f2").lines(), ["n1/0", "n1/1", "n2/0", "n2/1"]);
    assert_eq!(tasks_in_state(env, "interrupted"), [3, 4, 8]);
    assert_eq!(sorted(env, "succeeded"), "a b e f g");

    // As at the time limit, Slurm signals the steps and the script. The last task saves, and exits with 0.
    let cancelled = "gpurun farm --resume tasks & wait-until test -e ready.9
        scancel -s TERM $SLURM_JOB_ID; kill $!; wait $!";
    cluster.allocate(JOB, cancelled).exits(143);
    assert!(!tasks_in_state(env, "succeeded").contains(&9) && env.path("saved.9").exists());

    let finished = cluster.batch(JOB, "rm hold.*; gpurun farm -q --json --resume tasks").ok();
    assert_eq!(counts(&finished), [9, 0, 0, 0]);
    assert_eq!(sorted(env, "succeeded"), names.join(" "));
    assert_eq!(tasks_in_state(env, "succeeded"), Vec::from_iter(1..=9));
}

fn tasks_get_the_nodes_that_their_ranks_need(slurm: Slurm) {
    let cluster = slurm.up(env_with_tasks(2), "");
    let env = &cluster.env;
    let world = mpi_program("world.c", "mpich");
    let farm = |job: &str, options: &str, line: &str, count: usize| {
        env.sh("rm -rf gpurun-farm begun.*").ok();
        env.write("tasks", format!("{line}\n").repeat(count));
        let output = cluster.allocate(job, &format!("gpurun farm {options} tasks"));
        assert_eq!(output.status, 0, "{output}{}", env.sh("tail gpurun-farm/logs/*"));
        env.sh("cat gpurun-farm/logs/* | grep -v gpurun: | sort")
    };

    let pairs = farm(JOB, "-n 2", &format!("{world} >/dev/null && ./alone 1 2"), 2);
    assert_eq!(pairs.lines(), ["n1/0", "n1/1", "n2/0", "n2/1"]);
    assert!(record(env).iter().all(|line| line["nodes"].as_array().unwrap().len() == 1));

    let spanning = farm("-N2 -n4 --gpus-per-task=1", "-n 4", &world, 1);
    assert_eq!(spanning.column(2), ["4"; 4]);
    assert_eq!(record(env)[0]["nodes"], serde_json::json!(["n1", "n2"]));

    let uneven = farm("-N2 --gpus=3", "--gpu-mem 30G", "./alone 2 6", 6);
    assert_eq!(uneven.tally(0), [2, 2, 2]);

    let without_gpu = farm("-N2", "-g 0", "./alone 2 2", 2);
    assert_eq!(without_gpu.lines(), ["n1/", "n2/"]);
    cluster.allocate("-N2", "gpurun farm tasks").refuses(125, &["--gres=gpu:1"]);
}
