//! Farms that are killed and resumed, with tasks that fail, are killed or leave processes behind.
//! No GPU has too many tasks, and by the record each task succeeds exactly once.

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::Value;

use super::{
    Outcomes, assert_is_clean, await_no_process, demand, draw, find_leftovers, launches, run_rounds,
};
use crate::support::*;

/// A farm's options, and how many tasks they allow on a GPU.
#[derive(Clone, Copy, Debug)]
struct Sharing {
    options: &'static str,
    per_gpu: usize,
}

#[derive(Clone, Debug)]
struct SoakFarm {
    sharing: Sharing,
    /// What befalls each task's first attempt, in the words of `soak-farm-task.sh`.
    fates: Vec<&'static str>,
    /// The signals that the farm gets, at even steps through its list.
    signals: Vec<&'static str>,
}

fn farm() -> impl Strategy<Value = SoakFarm> {
    const SHARINGS: &[Sharing] = &[
        Sharing { options: "", per_gpu: 1 },
        Sharing { options: "--jobs-per-gpu 2", per_gpu: 2 },
        Sharing { options: "--gpu-mem 25G", per_gpu: 3 },
        Sharing { options: "-n 2 --mpi none", per_gpu: 1 },
    ];
    let fate = prop_oneof![
        40 => Just("works"),
        5 => Just("fails"),
        4 => Just("killed"),
        1 => Just("leaves"),
    ];
    let signals = proptest::collection::vec(select(&["KILL", "KILL", "TERM", "HUP"][..]), 1..3);
    (select(SHARINGS), proptest::collection::vec(fate, 20..60), signals)
        .prop_map(|(sharing, fates, signals)| SoakFarm { sharing, fates, signals })
}

fn env_for_farms(gpus: usize) -> TestEnv {
    let env = TestEnv::new(gpus);
    env.install("soak-farm.sh", "farm");
    env.install("soak-farm-task.sh", "task");
    env.sh(&format!("cp {} device", device_program())).ok();
    env
}

impl SoakFarm {
    /// `sh` runs a script where the farm is to run.
    fn run(&self, env: &TestEnv, number: usize, sh: impl Fn(&str) -> Output) -> Outcomes {
        let (folder, count) = (format!("farm{number}"), self.fates.len());
        let Sharing { options, per_gpu } = self.sharing;
        let lines = self.fates.iter().map(|fate| format!("../task {per_gpu} {fate}\n"));
        env.write(&format!("{folder}/tasks"), lines.collect::<String>());
        let interruptions = (1..)
            .zip(&self.signals)
            .map(|(nth, signal)| format!(" {signal}:{}", nth * count / (self.signals.len() + 1)));
        let output =
            sh(&format!("./farm {folder} '{options}'{}", interruptions.collect::<String>()));
        let read = |name: &str| env.read(&format!("{folder}/{name}"));
        demand(output.status == 0, "not every task succeeded", &output)?;
        demand(!read("log").contains("panicked"), "it panicked", &read("log"))?;
        demand(read("faults").is_empty(), "tasks were misplaced", &read("faults"))?;

        let (record, finished) = (read("out/record.jsonl"), read("finished"));
        let lines = record.lines().skip(1).map(|line| serde_json::from_str(line).unwrap());
        let lines: Vec<Value> = lines.collect();
        let judge = |task: usize| {
            let own = lines.iter().filter(|line| line["task"] == task);
            let states: Vec<&str> = own.map(|line| line["state"].as_str().unwrap()).collect();
            let success = states.iter().position(|&state| state == "succeeded");
            let demand = |holds, what| demand(holds, &format!("task {task} {what}"), &record);
            demand(success.is_some_and(|at| at + 1 == states.len()), "did not succeed once")?;
            demand(finished.lines().any(|line| line == task.to_string()), "did not finish")?;
            Ok(match states.len() {
                2 => "succeeded at once",
                _ if states.contains(&"failed") => "succeeded after a failure",
                _ => "succeeded after an interruption",
            })
        };
        (1..=count).map(judge).collect()
    }
}

#[test]
fn on_one_node_each_task_succeeds_once() {
    let farms = draw(launches().unwrap_or(24), farm(), |farm| &mut farm.fates);
    run_rounds("farms on one node", &farms, 2, |number, farm| {
        let env = env_for_farms(4);
        let outcomes = farm.run(&env, number, |script| env.sh(script))?;
        await_no_process(&env)?;
        let left = env.sh(&find_leftovers("state")).ok().stdout;
        demand(left.is_empty(), "these are left", &left).map(|()| outcomes)
    });
}

#[test]
fn in_a_slurm_job_each_task_succeeds_once() {
    require!(root(), "root");
    let cluster = Cluster::up(env_for_farms(2), "TASKPLUGIN=task/cgroup PROCTRACK=cgroup");
    let farms =
        draw(launches().map_or(6, |count| count.div_ceil(8)), farm(), |farm| &mut farm.fates);
    run_rounds("farms in a Slurm job", &farms, 1, |number, farm| {
        let job = "-N2 --ntasks-per-node=6 --gres=gpu:2";
        farm.run(&cluster.env, number, |script| cluster.allocate(job, script))
    });
    assert_is_clean(&cluster);
}
