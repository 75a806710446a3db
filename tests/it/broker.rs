//! Claims between jobs.

use serde_json::{Value, json};

use crate::support::*;

/// Runs a command that may use `hold` and `await` of `background-jobs.sh`. The jobs end with it.
#[track_caller]
fn with_background_jobs(env: &TestEnv, command: &str) -> Output {
    env.install("background-jobs.sh", "background-jobs.sh");
    env.sh(&format!(". ./background-jobs.sh; {command}"))
}

pub fn claims(env: &TestEnv) -> usize {
    let status = env.sh("gpurun status --json").ok().json();
    status["gpus"]
        .as_array()
        .unwrap()
        .iter()
        .map(|gpu| gpu["claims"].as_array().unwrap().len())
        .sum()
}

/// Starts 64 jobs at once, half through `other`, in each of some rounds.
fn race(other: &str, rounds: usize) {
    let env = TestEnv::new(8);
    env.install("race-of-jobs.sh", "race");
    let round = format!("./race {other}");
    for _ in 0..rounds {
        assert_eq!(env.sh(&round).silent().tally(0), [8; 8]);
    }
}

#[test]
fn jobs_started_together_spread_evenly() {
    race("", 10);
}

#[test]
fn also_when_two_users_start_them() {
    require!(root(), "root");
    race(AS_NOBODY, 10);
}

#[test]
fn asked_for_memory_is_reserved_until_its_job_ends() {
    let env = TestEnv::reference();
    env.install("background-jobs.sh", "background-jobs.sh");
    env.install("jobs-that-fill-memory.sh", "fill");
    let output = env.sh("./fill");
    assert_eq!(output.ok().stdout, "1\n0\n1\nstatus 125\n0\n");
    assert!(env.read("refusal").contains("1 rank needs 10 GiB, and"));
    let refusal = env.read("refusal");
    assert!(refusal.contains("GPU 0 has 1 GiB free, GPU 1 has 7 GiB free; pid "), "{refusal}");
    assert!(refusal.contains("has claimed 10 GiB on GPU 1; lower --gpu-mem or add --wait-for-gpu"));
    let waiting = env.read("waiting");
    assert!(
        waiting.contains("waiting up to 24 h for a GPU: 1st in line; waiting for pid"),
        "{waiting}"
    );
    let status = env.read_json("status.json");
    let count = |list: &str| status[list].as_array().unwrap().len();
    assert_eq!((count("jobs"), count("waiters")), (3, 1), "the waiting job holds nothing");
}

#[test]
fn waiting_has_limits() {
    let env = TestEnv::reference();
    let timed_out = env.sh("gpurun -n 2 --gpu-mem 30G --wait-for-gpu=0.5s echo").exits(125);
    assert!(
        matches!(timed_out.messages()[..], [first, last] if first.contains("waiting") && last.contains("gave up after 500 ms")),
        "{timed_out}"
    );
    env.sh("gpurun --gpu-mem 100G --wait-for-gpu echo").refuses(125, &["waiting cannot help"]);
    env.sh("gpurun --gpu-mem 100G echo").refuses(125, &["waiting cannot help"]);
    for preview in ["--dry-run echo", "--topology node.toml echo"] {
        env.sh(&format!("gpurun --gpu-mem 30G --wait-for-gpu {preview}"))
            .refuses(125, &["a real run would wait"]);
    }
    let on_two_nodes =
        env.sh("PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1 PMI_SIZE=2 gpurun --gpu-mem 30G echo");
    assert!(on_two_nodes.exits(125).stderr.ends_with("; lower --gpu-mem\n"));
    env.sh("PALS_LOCAL_RANKID=0 PALS_LOCAL_SIZE=1 PMI_SIZE=2 gpurun --wait-for-gpu echo")
        .refuses(2, &["one node"]);
}

#[test]
fn memory_that_a_jobs_child_uses_is_not_counted_twice() {
    let mut env = TestEnv::with(vec![FakeGpu { free_mib: 20480, ..fake_gpu(0) }]);
    let mut job = env
        .command("exec gpurun --gpu-mem 16G sh -c 'sleep 300 & echo $! >child; wait'")
        .spawn()
        .unwrap();
    eventually("the job has started", 30, || env.read("child").ends_with('\n'));
    let child: u32 = env.read("child").trim().parse().unwrap();
    env.change(|machine| {
        (machine.gpus[0].free_mib, machine.gpus[0].processes, machine.gpus[0].busy) =
            (10240, vec![(child, 10240)], 75)
    });
    let (fits, too_large) =
        (env.sh("gpurun --gpu-mem 4G true"), env.sh("gpurun --gpu-mem 5G true"));
    let (table, status) = (env.sh("gpurun status"), env.sh("gpurun status --json"));
    env.sh(&format!("kill {child}"));
    job.wait().unwrap();

    fits.silent();
    too_large.refuses(125, &["GPU 0 has 4 GiB free"]);
    table.prints(&["75%", "10 GiB  16 GiB   sh -c 'sleep 300"]);
    let gpu: &Value = &status.json()["gpus"][0];
    assert_eq!(
        (&gpu["processes"][0]["pid"], &gpu["utilization_percent"]),
        (&json!(child), &json!(75))
    );
    assert_eq!(
        (&gpu["claims"][0]["pid"], &gpu["claims"][0]["used_mib"]),
        (&json!(job.id()), &json!(10240))
    );
    assert_eq!(claims(&env), 0);
    assert_eq!(env.sh("ls -A state").stdout, "");
}

#[test]
fn jobs_that_ask_for_cores_avoid_each_others() {
    let output =
        with_background_jobs(&TestEnv::new(1), "hold a -c 1; hold b -c 1; cut -d' ' -f2 a b")
            .silent();
    assert_eq!(output.tally(0), [1, 1]);
}

#[test]
fn an_exclusive_gpu_is_held_from_the_claim_on_but_not_against_a_nested_gpurun() {
    let env = TestEnv::with(vec![FakeGpu { mode: 3, ..fake_gpu(0) }]);
    with_background_jobs(&env, "hold a; gpurun echo").refuses(125, &["held by another process"]);
    eventually("the claim has ended", 5, || claims(&env) == 0);
    env.sh("gpurun sh -c 'gpurun true; exit $?'").silent();
}

/// A claim on GPU 1 in this test's name, or that of an earlier process with its pid.
fn claim_file(earlier_by: u64, need_mib: u64) -> String {
    let me = gpurun::internal::sys::process::ProcessId::current();
    let process = json!({"pid": me.pid, "start": me.start - earlier_by});
    json!({"format": 1, "claims": [{"process": process, "namespace": gpurun::internal::sys::process::namespace(), "gpus": [uuid(1)], "need_mib": need_mib}]}).to_string()
}

#[test]
fn a_reused_pid_revives_no_claim() {
    let env = TestEnv::new(2);
    env.write("state/live.json", claim_file(0, 1));
    env.write("state/stale.json", claim_file(1, 1));
    assert_eq!(claims(&env), 1);
    assert_eq!(env.sh("ls state").stdout, "live.json\n");
}

#[test]
fn another_users_claim_steers_a_job_and_never_refuses_it() {
    require!(root(), "root");
    let env = TestEnv::reference();
    let jobs = format!(
        "chmod 1777 .; {AS_NOBODY} gpurun --gpu-mem 27G sh -c 'echo >theirs; exec sleep 300' & await theirs
        gpurun {SHOW}; gpurun -q --gpu-mem 20G {SHOW}"
    );
    assert_eq!(with_background_jobs(&env, &jobs).silent().column(1), ["0", "1"]);
}

#[test]
fn a_damaged_folder_is_a_warning_and_the_job_runs() {
    let newer =
        format!("echo '{}' >state/x", claim_file(0, 1).replace("\"format\":1", "\"format\":2"));
    let cases = [
        ("echo '{\"format\": 1, \"claims\": [' >state/x", "not a claim"),
        (&newer, "not a claim of format 1"),
        ("truncate -s 100G state/x", "at most 16 MiB"),
        ("mkfifo state/x", "not a plain file"),
        ("mkdir state/x", "not a plain file"),
        ("ln -s ../precious state/x", "symbolic link"),
        ("mv state elsewhere; ln -s elsewhere state", "symbolic link"),
        ("rmdir state; touch state", "cannot be used"),
        ("exec 5<state; flock 5", "kept locked"),
    ];
    for (damage, warning) in cases {
        let env = TestEnv::new(1);
        let output = env
            .sh(&format!(
                "mkdir state; echo keep >precious; {damage}; timeout 30 gpurun echo ran 5<&-"
            ))
            .ok()
            .says(&["warning", warning]);
        assert_eq!((output.stdout.as_str(), env.read("precious").as_str()), ("ran\n", "keep\n"));
    }
}

#[test]
fn so_is_a_full_or_read_only_one() {
    require!(root(), "root");
    for (setup, cause) in
        [("-o ro", "Read-only"), ("-o size=4k; head -c 4096 /dev/zero >state/.ballast", "No space")]
    {
        let output = TestEnv::new(1).sh(&format!("mkdir state; unshare -m sh -c 'mount -t tmpfs none state {setup}; gpurun echo ran; ls state'"));
        assert_eq!(output.ok().says(&["takes no claim", cause]).stdout, "ran\n");
    }
}

#[test]
fn a_claim_that_a_killed_job_had_half_written_is_cleared_away() {
    let env = TestEnv::new(1);
    env.write(&format!("state/.{}-0123.json", gpurun::internal::sys::uid()), "{");
    assert_eq!(env.sh("gpurun true; ls -A state | grep -c '^[.]'").exits(1).stdout, "0\n");
}

#[test]
fn previews_claim_nothing() {
    let env = TestEnv::new(2);
    env.sh("gpurun plan -n 2 && gpurun --dry-run true && gpurun --topology node.toml true").ok();
    assert!(!env.path("state").exists());
}
