//! The sampler's life, and the files of a report.

mod made_up;
mod page;
mod runs;

use regex_lite::Regex;
use serde_json::json;

use crate::support::*;

fn env() -> TestEnv {
    TestEnv::with(vec![FakeGpu { busy: 90, ..fake_gpu(0) }, FakeGpu { busy: 80, ..fake_gpu(1) }])
        .with_load()
}

/// An environment with `./signals-sampler`, a rank that sends a signal to its node's sampler.
fn env_with_signalling_rank() -> TestEnv {
    let env = env();
    env.install("rank-that-signals-sampler.sh", "signals-sampler");
    env
}

#[test]
fn one_sampler_serves_a_node_under_every_launcher_and_outlasts_its_own_rank() {
    let env = env();
    env.script("rank", "[ $GPURUN_RANK = 3 ] && sleep 1; echo $GPURUN_RANK");
    for launcher in
        ["mpirun.openmpi -n 4 gpurun", "mpiexec.mpich -n 4 gpurun", "gpurun -n 4 --mpi none"]
    {
        let output = env.sh(&format!("rm -rf out; {launcher} --report=out ./rank")).ok();
        assert_eq!(
            (output.lines(), output.stderr.matches("verdict:").count()),
            (vec!["0", "1", "2", "3"], 1),
            "{output}"
        );
        let report = env.read_json("out/report.json");
        assert_eq!(
            (report["recordings"].as_array().unwrap().len(), &report["complete"]),
            (1, &true.into())
        );
        assert!(report["seconds"].as_f64() >= Some(1.0), "{report:#}");
        assert_eq!(env.running(), []);
    }
}

#[test]
fn the_programs_status_and_streams_are_its_own() {
    let output =
        env().sh("echo in | gpurun -q --report sh -c 'cat; exit 7'; echo $?; ls gpurun-report");
    assert_eq!(output.silent().stdout, "in\n7\nnodes\nreport.html\nreport.json\n");
}

#[test]
fn the_samplers_failure_does_not_harm_the_job() {
    let mut env = env_with_signalling_rank();
    env.write("file", "");
    env.sh("gpurun --report=file/out echo ran").ok().prints(&["ran"]).says(&[
        "cannot write in",
        "file/out",
        "without a report",
    ]);
    env.sh("gpurun --report --topology node.toml echo ran").ok().prints(&["ran"]);
    let output = env.sh("gpurun --report ./signals-sampler KILL").ok().prints(&["ran"]);
    assert!(output.stderr.contains("before its ranks ended"), "{output}");

    env.change(|machine| machine.crashes = vec!["nvmlDeviceGetPowerUsage".into()]);
    env.sh("gpurun --report sh -c 'sleep 0.5; echo ran'").ok().prints(&["ran"]);
    env.change(|machine| machine.hangs = std::mem::take(&mut machine.crashes));
    let output = env.sh("timeout 60 gpurun --report load sleep 3.6").ok();
    assert!(
        output.stderr.contains("gave no answer") && output.stderr.contains("is not known"),
        "{output}"
    );
    assert_eq!(env.running(), []);
}

#[test]
fn a_sampler_that_hangs_is_ended_with_the_job() {
    let env = env_with_signalling_rank();
    env.sh("timeout 60 gpurun --report ./signals-sampler STOP").ok().prints(&["ran"]);
    assert_eq!(env.running(), []);
}

#[test]
fn a_gpu_that_is_lost_in_the_run_is_named() {
    let env = env();
    env.change_on("lost", |machine| machine.gpus[0].lost = true);
    let output = env
        .sh("gpurun --gpu-ids 0 --report sh -c 'sleep 0.6; mv machine.lost machine; sleep 1'")
        .ok();
    assert!(output.stderr.contains("GPU 0 fell off the bus"), "{output}");
}

#[test]
fn a_job_that_is_killed_outright_has_a_report_up_to_its_last_seconds() {
    let env = env_with_signalling_rank();
    env.sh("timeout 60 gpurun --gpu-ids 0 --report ./signals-sampler KILL all; ! [ -e gpurun-report/report.html ]").ok();
    env.sh("gpurun report").ok().prints(&["verdict: the GPU is busy", "before its ranks ended"]);
    assert_eq!(env.read_json("gpurun-report/report.json")["complete"], false);
}

#[test]
fn a_slurm_job_has_one_verdict_for_its_nodes_and_device_views_and_survives_being_cancelled() {
    require!(root(), "root");
    let cluster = Cluster::up(env(), "");
    let output = cluster.batch("-N 2 -n 4 -O --gres=gpu:2", "srun -O --gpus-per-task=1 gpurun --report=out sh -c 'exec load sleep $((4 + GPURUN_RANK / 3))'").ok();
    let report = cluster.env.read_json("out/report.json");
    assert_eq!(output.stderr.matches("verdict:").count(), 1, "{output}");
    assert_eq!(
        (&report["verdict"], &report["complete"]),
        (&json!("healthy"), &json!(true)),
        "{output}"
    );
    assert_eq!(report["gpus"].as_array().unwrap().len(), 4, "{report:#}");

    // A time limit ends a job in the same way.
    cluster.batch(
        "-N 2 -n 2 --gres=gpu:1",
        "(sleep 5; scancel $SLURM_JOB_ID) & gpurun -n 2 --report load sleep 100",
    );
    cluster.sh("gpurun report").ok().prints(&["2 ranks on 2 GPUs", "0 of n1", "0 of n2"]);
}

/// The recordings of a run on two nodes, as format 1 has them.
fn stored(env: &TestEnv) {
    env.sh(&format!("cp -r {:?} out", repo("tests/fixtures/report-format-1"))).ok();
}

#[test]
fn stored_recordings_open_whole() {
    let env = TestEnv::new(0);
    stored(&env);
    let report = env.sh("gpurun report --json out").ok().json();
    assert_eq!(report, env.read_json("out/report.json"));
    assert_eq!((&report["verdict"], &report["missing"]), (&json!("one-thread"), &json!([])));
    assert_eq!(
        (&report["utilization_percent"], &report["ranks"][1]["host"]),
        (&json!(3.0), &json!("n2"))
    );
    assert_eq!(env.read("out/report.html").matches("<h3>Node n").count(), 2);
}

#[test]
fn the_newest_run_is_reported_and_what_is_missing_is_named() {
    let env = env();
    stored(&env);
    env.sh("mkdir other; mv out/nodes/*rank1* other; gpurun report out")
        .ok()
        .prints(&["no recording of rank 1"]);
    assert_eq!(env.sh("gpurun report out --json other").json()["complete"], true);
    env.sh("f=$(cd other; echo *); head -c 300 other/$f >out/nodes/$f; gpurun report out")
        .ok()
        .prints(&["rank1-n2", "not a recording"]);
    let output = env
        .sh("mv other/* out/nodes; gpurun -q --report=out true; gpurun report out")
        .ok()
        .prints(&["too short"]);
    assert!(output.stderr.contains("2 recordings left out"), "{output}");
    env.sh("gpurun report out/nodes/*rank0-n1*").ok().prints(&["one CPU thread"]);

    env.sh("gpurun report absent").refuses(2, &["absent does not exist"]);
    env.sh("gpurun report bin").refuses(2, &["holds no recording"]);

    env.sh(r#"echo '{"format": 2}' >new.json; gpurun report new.json"#)
        .refuses(2, &["format 2", "newer"]);
}

#[test]
fn no_number_in_a_recording_makes_the_report_panic() {
    let env = TestEnv::new(0);
    stored(&env);
    let recording = env.sh("cat out/nodes/*rank0*").ok().stdout;
    for number in ["0", "-1", "4294967295", "18446744073709551615", "1e300"] {
        for field in [
            "seconds",
            "started",
            "step_s",
            "rank",
            "ranks",
            "index",
            "mpi",
            "own",
            "total_mib",
            "link_mbs",
        ] {
            let pattern = Regex::new(&format!(r#""{field}": ?[0-9.]+"#)).unwrap();
            assert!(pattern.is_match(&recording), "the recording has no {field}");
            let odd = pattern.replace_all(&recording, format!(r#""{field}":{number}"#));
            env.write("odd.json", odd.as_bytes());
            let output = env.sh("gpurun report odd.json");
            assert!(
                output.status == 0 || output.stderr.contains("not a recording"),
                "{field} {number}: {output}"
            );
        }
    }
}

#[test]
fn commands_and_names_stay_text() {
    let mut env = env();
    let nasty = "</svg><script>alert(1)</script>\"&\x1b[2J";
    env.change(|machine| machine.gpus[0].name = nasty.into());
    env.write("nasty", nasty);
    env.sh(r#"cp bin/load '<img src=x>'; gpurun -q --report sh -c '"./<img src=x>" spin 0.8' "$(cat nasty)" $'\xff'"#).ok();
    let page = env.read("gpurun-report/report.html");
    assert!(
        page.contains("&lt;script&gt;alert(1)") && page.contains("&lt;img src=x&gt; 0."),
        "{page}"
    );
    assert!(
        ["<script", "<img", "href=", "url("].iter().all(|markup| !page.contains(markup)),
        "{page}"
    );
    assert!(!env.sh("gpurun report").ok().stdout.contains('\x1b'));
}
