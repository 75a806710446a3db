//! Telling the runs in one folder apart, and giving each its own page.

use serde_json::json;

use super::made_up::{MadeUpRun, STARTED};
use crate::support::*;

const RUN: MadeUpRun = MadeUpRun { nodes: 3, gpus: 1, ranks: 1, steps: 2 };
const YEAR: f64 = 365.0 * 86_400.0;

#[test]
fn a_node_whose_clock_is_off_is_in_its_own_run_and_no_other() {
    for wrong_node in [0, 2] {
        for error in [-120.0, 120.0, 7200.0, -7200.0, 3.0 * YEAR, -50.0 * YEAR] {
            // The job was requeued, and ran again two minutes later.
            let env = TestEnv::new(0);
            for (start, busy) in [(STARTED, 80.0), (STARTED + 120.0, 100.0)] {
                RUN.write(&env.path("out"), |node, recording| {
                    recording["started"] =
                        json!(start + if node == wrong_node { error } else { 0.0 });
                    recording["gpus"][0]["busy"]["values"] = json!([busy, busy]);
                });
            }
            let report = env.sh("gpurun report --json out").ok().json();
            assert_eq!(
                [&report["complete"], &report["utilization_percent"], &report["started"]],
                [&json!(true), &json!(100.0), &json!(STARTED + 120.0)],
                "node {wrong_node} is off by {error} s: {report:#}"
            );
            let note = format!("The clock of n{} seems", wrong_node + 1);
            assert!(env.read("out/report.html").contains(&note));
        }
    }
}

#[test]
fn an_earlier_run_on_a_node_whose_clock_is_ahead_is_not_the_newest() {
    let env = TestEnv::new(0);
    RUN.write(&env.path("out"), |node, recording| {
        recording["started"] = json!(STARTED + if node == 1 { YEAR } else { 0.0 });
    });
    RUN.write(&env.path("out"), |node, recording| {
        recording["job"]["id"] = json!("8.0");
        recording["host"] = json!(format!("m{node}"));
        recording["started"] = json!(STARTED + 3600.0);
    });
    assert_eq!(env.sh("gpurun report --json out").ok().json()["job"]["id"], "8.0");
}

#[test]
fn the_report_of_one_node_does_not_replace_that_of_its_run() {
    let env = TestEnv::new(0);
    RUN.write(&env.path("out"), |_, _| {});
    env.sh("gpurun report out && gpurun report out/nodes/*-n2-*").ok();
    let ranks = |file| env.read_json(file)["ranks"].as_array().unwrap().len();
    assert_eq!((ranks("out/report.json"), ranks("out/part/report.json")), (3, 1));
}

#[test]
fn each_rank_has_its_own_threads_however_the_ranks_lie_on_the_nodes() {
    // Dealt out in turn, and too many for their threads to be kept in memory.
    let (env, run) = (TestEnv::new(0), MadeUpRun { ranks: 1500, ..RUN });
    run.write(&env.path("out"), |node, recording| {
        for (local, rank) in recording["ranks"].as_array_mut().unwrap().iter_mut().enumerate() {
            rank["rank"] = json!(node + run.nodes * local);
            rank["threads"][7]["id"] = rank["rank"].clone();
        }
    });
    let left = env.sh("cd out; gpurun report -q nodes >/dev/null; ls -A").ok();
    assert_eq!(left.stdout, "nodes\nreport.html\nreport.json\n");
    let report = env.read_json("out/report.json");
    if root().is_some() {
        let by_another = env.sh(&format!("{AS_NOBODY} gpurun report --json out"));
        assert_eq!(by_another.exits(125).json(), report);
    }
    let ranks = report["ranks"].as_array().unwrap();
    assert_eq!(ranks.len(), 4500);
    for rank in ranks {
        let last = &rank["threads"][7];
        assert_eq!([&last["id"], &last["name"]], [&rank["rank"], &json!("cuda-EvtHandlr")]);
    }
}

#[test]
fn a_report_among_the_recordings_is_not_taken_for_one() {
    let env = TestEnv::new(0);
    RUN.write(&env.path("out"), |_, _| {});
    let report =
        env.sh("(cd out/nodes; gpurun report -q *.json >/dev/null); gpurun report --json out");
    assert_eq!(report.ok().json()["missing"], json!([]));
    let named_too = env.sh("cd out/nodes; ls report.json >&2 && gpurun report --json *.json");
    assert_eq!(named_too.ok().json()["missing"], json!([]));
    env.sh("gpurun report out/report.json").refuses(2, &["not a recording", "name the folder"]);
}

#[test]
fn a_recording_is_never_written_over_whatever_its_name() {
    for name in ["report.json", "report.html"] {
        for command in ["gpurun report out", "gpurun --report=out true"] {
            let env = TestEnv::new(1);
            RUN.write(&env.path("out"), |_, _| {});
            env.sh(&format!("set -- out/nodes/*; cp $1 out/{name}; cp $1 original")).ok();
            let output = env.sh(command);
            assert!(output.stderr.contains(&format!("{name} is a recording")), "{output}");
            env.sh(&format!("cmp original out/{name}")).ok();
        }
    }
}

/// The page that a run was told of, in the file that has its messages.
fn told(env: &TestEnv, log: &str) -> String {
    let said = env.read(log);
    said.lines()
        .find_map(|line| line.strip_prefix("gpurun: timelines are in "))
        .expect(&said)
        .into()
}

fn assert_owns_its_page(env: &TestEnv, name: &str) {
    let page = told(env, &format!("{name}.log"));
    let report = env.read_json(&page.replace(".html", ".json"));
    assert_eq!(report["job"]["command"][1], name, "{page}");
    assert_eq!((&report["complete"], &report["missing"]), (&json!(true), &json!([])), "{report:#}");
    assert!(env.read(&page).contains(&format!("./job {name}")), "{page}");
    let folder = page.trim_end_matches("/report.html");
    assert_eq!(env.sh(&format!("gpurun report --json {folder}")).ok().json(), report);
}

#[test]
fn jobs_that_share_a_folder_keep_a_page_each() {
    let env = TestEnv::new(2);
    env.install("wait-until.sh", "bin/wait-until");
    env.script("job", "touch $1.runs; wait-until test -e first.runs -a -e second.runs");
    env.sh("gpurun --report=out ./job first 2>first.log &
        mpiexec.mpich -n 2 gpurun --report=out ./job second 2>second.log; wait")
        .ok();
    env.sh("test -s out/report.json -a -s out/report.html").ok();
    // A run that only follows takes the folder over, and leaves those pages alone.
    env.sh("gpurun --report=out ./job third 2>third.log").ok();
    assert_eq!(told(&env, "third.log"), "out/report.html");
    assert_eq!(env.read_json("out/report.json")["job"]["command"][1], "third");
    ["first", "second"].iter().for_each(|name| assert_owns_its_page(&env, name));
}

#[test]
fn the_tasks_of_an_array_keep_their_pages_even_if_they_run_in_turn() {
    require!(root(), "root");
    let cluster = Cluster::up(TestEnv::new(1), "");
    cluster.env.script("job", "true");
    let task = "task$SLURM_ARRAY_TASK_ID";
    let script = format!("gpurun --report=out ./job {task} 2>{task}.log");
    cluster.sh(&format!("sbatch -W --array=1-2%1 --gres=gpu:1 --wrap '{script}'")).ok();
    ["task1", "task2"].iter().for_each(|name| assert_owns_its_page(&cluster.env, name));
}

#[test]
fn launches_of_one_command_at_the_same_time_are_not_mixed() {
    for launcher in ["mpiexec.mpich", "mpirun.openmpi"] {
        let env = TestEnv::new(2);
        env.install("wait-until.sh", "bin/wait-until");
        // Each rank is late for the other, and has a recording of its own as if on its own node.
        // One launch starts with rank 0 and the other with rank 1, so time would mix them up.
        env.script(
            "rank",
            "export ME=${PMI_RANK:-$OMPI_COMM_WORLD_RANK}
            [ $ME = $FIRST ] || wait-until test -e done.0.0 -a -e done.1.1
            gpurun -q --meet-timeout 0.2 --report=out true
            touch done.$FIRST.$ME",
        );
        env.sh(&format!("for n in 0 1; do FIRST=$n {launcher} -n 2 ./rank & done; wait")).ok();
        let report = env.sh("gpurun report --json out").ok().json();
        let launch = |name: &serde_json::Value| {
            env.read_json(&format!("out/nodes/{}", name.as_str().unwrap()))["launch"].clone()
        };
        let launches: Vec<_> =
            report["recordings"].as_array().unwrap().iter().map(launch).collect();
        assert!(launches.len() == 2 && launches[0].is_string(), "{launcher}: {launches:?}");
        assert_eq!(launches[0], launches[1]);
        assert_eq!(env.sh("grep -ho '\"launch\":\"[^\"]*' out/nodes/* | sort -u").lines().len(), 2);
    }
}
