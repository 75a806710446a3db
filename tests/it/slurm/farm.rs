//! `gpurun farm` in a job, where its tasks are steps.

use super::*;
use crate::farm::{counts, env_with_tasks, record, sorted, tasks_in_state};

on_each_slurm!(
    killed_and_resumed_each_task_succeeds_exactly_once,
    tasks_get_the_nodes_that_their_ranks_need,
    neither_a_broken_node_nor_the_time_limit_fails_the_list,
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

    let singles = farm(JOB, "", "./alone 1 4", 4);
    assert_eq!(singles.lines(), ["n1/0", "n1/1", "n2/0", "n2/1"]);
    env.sh("grep 'GPU.* no rank\\|fewer GPUs' gpurun-farm/logs/*").exits(1);

    let nested = "printf 'gpurun -n 2 --mpi mpich true\nsrun -n1 true' | gpurun farm -";
    let nested = cluster.allocate(JOB, nested).exits(1);
    for part in ["task 2 starts its ranks with srun", "give -n to gpurun farm instead"] {
        assert!(nested.stderr.contains(part), "{nested}");
    }

    let spanning = farm("-N2 -n4 --gpus-per-task=1", "-n 4", &world, 1);
    assert_eq!(spanning.column(2), ["4"; 4]);
    assert_eq!(record(env)[0]["nodes"], serde_json::json!(["n1", "n2"]));

    let uneven = farm("-N2 --gpus=3", "--gpu-mem 30G", "./alone 2 6", 6);
    assert_eq!(uneven.tally(0), [2, 2, 2]);

    let without_gpu = farm("-N2", "-g 0", "./alone 2 2", 2);
    assert_eq!(without_gpu.lines(), ["n1/", "n2/"]);
    cluster.allocate("-N2", "gpurun farm tasks").refuses(125, &["--gres=gpu:1"]);
}

fn neither_a_broken_node_nor_the_time_limit_fails_the_list(slurm: Slurm) {
    let cluster = slurm.up(env_with_tasks(2), "");
    let env = &cluster.env;
    // The tasks on n1 wait until n2 has been given up.
    env.script("on-n1", "[ $SLURMD_NODENAME = n1 ] || exit 125; wait-until grep -q 'no more' said");
    let farm = "gpurun farm --json --retries 2 --vary N=$(seq -s, 8) ./on-n1 2>said";
    assert_eq!(counts(&cluster.allocate(JOB, farm).ok()), [8, 0, 0, 0]);
    assert!(env.read("said").contains("could not start on n2"));

    let expire = "scontrol update JobId=$SLURM_JOB_ID EndTime=now+1; sleep 3\n";
    env.write("tasks", expire.to_owned() + &"true\n".repeat(20));
    let output = cluster.allocate(JOB, "gpurun farm --output late -g auto -n 2 -N 2 --json tasks");
    let [_, failed, _, not_run] = counts(&output);
    assert!(failed == 0 && not_run >= 19, "{output}");
}
