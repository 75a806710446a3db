//! `gpurun report --job`, on a job that is already running.

use serde_json::{Value, json};

use super::*;

on_each_slurm!(one_command_watches_all_nodes_of_a_job_and_leaves_it_running);

#[test]
fn steps_that_start_during_the_watch_are_watched_until_the_job_ends() {
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::new(2).with_load(), CGROUPS);
    let env = &cluster.env;
    env.install("wait-until.sh", "bin/wait-until");
    env.script(
        "job.sh",
        "touch ready; wait-until grep -qs watching said; for step in 1 2; do srun -N1 -n1 -w n2 load sleep 1.5 0; done",
    );
    let watch = "job=$(sbatch --parsable -N2 --gres=gpu:1 job.sh); wait-until test -e ready
        gpurun report --json --job $job --for 1h 2>said";
    let report = cluster.sh(watch).ok().json();
    assert_eq!(places(&report), json!([[0, "n2", [0]]]), "{report:#}");
    assert!(
        report["seconds"].as_f64() > Some(3.0) && !report["gpus"].to_string().contains("other"),
        "{report:#}"
    );
    assert_eq!(
        (&report["gpus"][1]["host"], &report["job"]["command"][1]),
        (&json!("n1"), &json!("sleep"))
    );
}

/// Each rank's number, host and GPUs.
fn places(report: &Value) -> Value {
    let place = |rank: &Value| json!([rank["rank"], rank["host"], rank["gpus_opened"]]);
    report["ranks"].as_array().unwrap().iter().map(place).collect()
}

fn one_command_watches_all_nodes_of_a_job_and_leaves_it_running(slurm: Slurm) {
    let gpus = [0, 1].map(|index| FakeGpu { busy: 90, ..fake_gpu(index) });
    let cluster = slurm.up(TestEnv::with(gpus.into()).with_load(), CGROUPS);
    let env = &cluster.env;
    // The job has four GPUs. Its three tasks each see one, as device 0.
    env.script("job.sh", "echo $$ >script.pid; srun -N2 -n3 --gpus-per-task=1 load sleep 100 0");
    let job = cluster
        .sh("sbatch --parsable -N2 --ntasks-per-node=2 --gpus-per-task=1 job.sh")
        .ok()
        .stdout;
    let job = job.trim();
    eventually("the tasks have opened their GPUs", 60, || env.logged("context") == 3);

    let output = cluster.sh(&format!("gpurun report --job {job} --for 3s")).ok();
    let output =
        output.prints(&["load sleep 100 0\n3 ranks on 4 GPUs", "no rank opened GPU 1 of n2"]);
    assert!(output.stderr.contains("watching 3 ranks on 2 nodes"), "{output}");
    let report = env.read_json(&format!("gpurun-report-job-{job}/report.json"));
    let expected = json!([[0, "n1", [0]], [1, "n1", [1]], [2, "n2", [0]]]);
    assert_eq!((places(&report), &report["missing"]), (expected.clone(), &json!([])), "{output}");

    // From one of its nodes, inside another step, and ended early.
    let inside = format!(
        "srun --jobid={job} --overlap -N1 -n1 --gres=none timeout -s INT 2 gpurun report --json --job {job}.0 --for 1h"
    );
    assert_eq!(places(&cluster.sh(&inside).json()), expected);

    let script = env.read("script.pid");
    cluster
        .on("n1", &format!("gpurun report --pid {script}"))
        .refuses(2, &[&format!("use gpurun report --job {job}.0")]);
    cluster.sh("gpurun report --job 999").refuses(2, &["--job 999", "no such job"]);
    cluster.sh(&format!("gpurun report --job {job}.77")).refuses(2, &["runs no program"]);
    let steps = cluster.sh("squeue --steps --noheader --format=%i").ok();
    assert_eq!(steps.lines(), [format!("{job}.0"), format!("{job}.batch")]);
    assert_eq!(env.logged("context"), 3);
}
