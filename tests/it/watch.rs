//! `gpurun report --pid`, on jobs that are already running. Their GPUs are the stand-in.

use std::process::{Child, Stdio};

use gpurun::internal::sys::process::Process;
use gpurun::internal::sys::{file_name, list_dir, signals};
use serde_json::{Value, json};

use crate::support::*;

fn env() -> TestEnv {
    let gpus = [90, 80, 0]
        .into_iter()
        .enumerate()
        .map(|(index, busy)| FakeGpu { busy, ..fake_gpu(index) });
    TestEnv::with(gpus.collect()).with_load()
}

/// A job that is ended when this is dropped.
struct Background(Child);

impl Background {
    /// Returns once the job has opened a GPU `contexts` times.
    fn start(env: &TestEnv, script: &str, contexts: usize) -> Background {
        env.sh("rm -f machine.log").ok();
        let mut command = env.command(script);
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let job = Background(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        eventually("the job has opened its GPUs", 60, || env.logged("context") >= contexts);
        job
    }

    fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_child(&self.0);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::TERM);
        self.0.wait().unwrap();
    }
}

/// One field of each rank.
fn of_ranks(report: &Value, field: &str) -> Value {
    report["ranks"].as_array().unwrap().iter().map(|rank| rank[field].clone()).collect()
}

#[track_caller]
fn glance(env: &TestEnv, pids: impl std::fmt::Display) -> Value {
    env.sh(&format!("gpurun report -q --json --for 0.6s --pid {pids}")).silent().json()
}

#[test]
fn an_mpi_job_that_gpurun_did_not_start_is_judged_and_not_disturbed() {
    let env = env();
    env.script("rank", "trap 'touch signalled' HUP INT USR1 USR2 CONT; load sleep 60 0 & wait");
    let job =
        Background::start(&env, "CUDA_VISIBLE_DEVICES=0,2 exec mpirun.openmpi -n 2 ./rank", 2);
    let output = env.sh(&format!("gpurun report --pid {} --for 3s", job.pid())).ok();
    assert!(output.stderr.contains("watching 2 ranks for 3 s"), "{output}");
    output.prints(&[
        "mpirun.openmpi -n 2 ./rank\n2 ranks on 2 GPUs",
        "no rank opened GPU 2",
        "2 ranks shared GPU 0",
    ]);
    let report = env.read_json(&format!("gpurun-report-pid-{}/report.json", job.pid()));
    assert_eq!(
        json!([report["verdict"], report["state"], report["job_peak_mib"], report["missing"]]),
        json!(["gpu-spare", "watched", 800, []])
    );
    assert_eq!(of_ranks(&report, "gpus"), json!([[0], [0]]));
    crate::docs::assert_described("report", &report);
    assert_eq!(env.sh("gpurun report --json").ok().json(), report);

    let pids = of_ranks(&report, "pid");
    assert!(is_running(pids[0].as_u64().unwrap() as u32) && !env.path("signalled").exists());
    assert_eq!(env.logged("context"), 2);
    assert!(env.running().iter().all(|(_, command)| !command.contains("gpurun")));

    let alone = glance(&env, &pids[1]);
    assert_eq!((of_ranks(&alone, "rank"), &alone["job"]["ranks"]), (json!([1]), &json!(2)));
    assert!(alone["missing"].to_string().contains("rank 0 of 2 could not be watched"), "{alone:#}");
}

#[test]
fn ranks_are_found_beneath_a_script_several_pids_and_gpurun_itself() {
    let env = env();
    let script = Background::start(&env, "load sleep 60 1 & load sleep 60 0 & sleep 60", 2);
    let report = glance(&env, script.pid());
    assert_eq!(of_ranks(&report, "gpus"), json!([[1], [0]]));
    let pids = of_ranks(&report, "pid");
    for named in ["A,B", "A B", "'A\nB'", "A --pid B --pid A"] {
        let named = named.replace('A', &pids[0].to_string()).replace('B', &pids[1].to_string());
        assert_eq!(of_ranks(&glance(&env, named), "pid"), pids);
    }
    drop(script);

    let placed = Background::start(
        &env,
        "exec gpurun -n 2 --mpi mpich --gpu-ids 1,2 --gpu-mem 200M --report load sleep 60",
        2,
    );
    let report = glance(&env, placed.pid());
    assert_eq!(
        (of_ranks(&report, "gpus"), of_ranks(&report, "gpus_opened")),
        (json!([[1], [2]]), json!([[1], [2]]))
    );
    assert_ne!(report["ranks"][0]["planned_cpus"], "");
    assert_eq!(of_ranks(&report, "gpu_mem_mib"), json!([200, 200]));
}

#[test]
fn a_stopped_job_and_a_wrong_pid_are_told_as_such() {
    let env = env();
    let wrong = Background::start(&env, "exec sleep 60", 0);
    let job = Background::start(&env, "exec load spin 60 2", 1);
    signals::send(job.pid(), libc::SIGSTOP);
    let watch = |name, pid| format!("gpurun report -q --for 3s --output {name} --pid {pid}");
    let output = env.sh(&format!("{} & {}; wait", watch("a", job.pid()), watch("b", wrong.pid())));
    assert!(Process::read(job.pid()).unwrap().is_stopped);
    signals::send(job.pid(), libc::SIGCONT);
    let verdicts = ["a", "b"].map(|name| env.read_json(&format!("{name}/report.json")));
    assert_eq!(verdicts.map(|report| report["verdict"].clone()), ["stopped", "gpu-unused"]);
    output.prints(&["kill -CONT", "if it is the wrong process"]);
}

#[test]
fn a_watch_whose_folder_fails_meanwhile_is_saved_elsewhere() {
    let env = env();
    env.install("wait-until.sh", "bin/wait-until");
    let job = Background::start(&env, "exec load sleep 60 0", 1);
    let watch = format!("TMPDIR=$PWD gpurun report --for 1h --output out --pid {}", job.pid());
    let remove = format!("wait-until grep -qs watching said; rm -r out; kill {}", job.pid());
    env.sh(&format!("{{ {remove}; }} & {watch} 2>said")).ok().prints(&["verdict:"]);
    assert!(env.read("said").contains("cannot write in out"), "{}", env.read("said"));
    env.sh("test -s gpurun-report-*/report.html").ok();
}

#[test]
fn only_the_watched_time_counts_and_the_jobs_end_ends_the_watch() {
    let env = env();
    // The child has worked before the watch, and is waited for during it.
    env.write(
        "job.py",
        "import os, sys, time
if os.fork() == 0:
    while time.process_time() < 0.5: pass
    open('ready', 'w').close()
    time.sleep(1)
    os._exit(0)
time.sleep(0.1)
os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
time.sleep(0.4)
os.wait()
time.sleep(0.6)
",
    );
    let job = Background::start(&env, "exec python3 job.py", 0);
    eventually("the child has worked", 60, || env.path("ready").exists());
    let report = env
        .sh(&format!("timeout 60 gpurun report --json --for 1h --pid {}", job.pid()))
        .ok()
        .json();
    let rank = &report["ranks"][0];
    assert!(rank["cores_used"].as_f64().is_some_and(|cores| cores < 0.1), "{report:#}");
    assert!(rank["threads"][0]["cpu_s"].as_f64() < Some(0.2), "{report:#}");
    assert_eq!((&report["state"], &report["complete"]), (&json!("ended"), &json!(true)));
}

#[test]
fn ranks_that_start_during_the_watch_are_found_and_ctrl_c_gives_the_report_so_far() {
    let env = env();
    env.install("wait-until.sh", "bin/wait-until");
    let script = "wait-until grep -qs watching said; mpiexec.mpich -n 2 sh -c 'load sleep 60 $PMI_RANK'; true";
    let job = Background::start(&env, script, 0);
    let watch =
        format!("exec gpurun report --json --for 1h --output here --pid {} >out 2>said", job.pid());
    let mut watch = env.command(&watch).spawn().unwrap();
    eventually("the ranks have opened their GPUs", 60, || env.logged("context") == 2);
    std::thread::sleep(std::time::Duration::from_secs(2));
    signals::send(watch.id(), libc::SIGINT);
    assert!(watch.wait().unwrap().success());
    let report = env.read_json("out");
    assert_eq!(report, env.read_json("here/report.json"));
    assert_eq!(
        (of_ranks(&report, "rank"), of_ranks(&report, "gpus")),
        (json!([0, 1]), json!([[0], [1]])),
        "{report:#}"
    );
    assert!(!report["gpus"].to_string().contains("other"), "{report:#}");
}

#[test]
fn a_watch_that_is_killed_leaves_no_observer() {
    let env = env();
    let job = Background::start(&env, "exec load sleep 60 0", 1);
    let mut watch =
        env.command(&format!("exec gpurun report --pid {} 2>said", job.pid())).spawn().unwrap();
    eventually("the watch has begun", 60, || env.read("said").contains("for 30 s"));
    watch.kill().unwrap();
    watch.wait().unwrap();
    eventually("only the job runs", 20, || env.running().len() == 1);
}

#[test]
fn what_cannot_be_watched_is_refused_with_the_reason() {
    let env = env();
    let job = Background::start(&env, "sleep 0.1 & exec load spin 60 0", 1);
    let pid = job.pid();
    let zombie = || Process::all().find(|process| process.parent == pid && !process.is_running());
    let thread = || {
        list_dir(format!("/proc/{pid}/task"))
            .iter()
            .map(|task| file_name(task).parse::<u32>().unwrap())
            .find(|&id| id != pid)
    };
    eventually("the job has a zombie and a thread", 20, || zombie().and(thread()).is_some());
    let (zombie, thread) = (zombie().unwrap().id.pid, thread().unwrap());
    for (arguments, words) in [
        ("--pid 0".into(), "--pid 0: not a pid"),
        ("--pid -1".into(), "--pid -1: not a pid"),
        ("--pid solver".into(), "--pid solver: not a pid"),
        ("--pid 99999999999".into(), "not a pid"),
        ("--pid ''".into(), "names no process"),
        ("--pid 4194305".into(), "no such process"),
        ("--pid $$".into(), "this command itself"),
        (format!("--pid {zombie}"), "zombie"),
        (format!("--pid {thread}"), &format!("use --pid {pid}")),
        (format!("--pid {pid} --for 0"), "3s or more"),
        (format!("--pid {pid} --for -5"), "'-5' is not a time"),
        (format!("--pid {pid} --for soon"), "'soon' is not a time"),
        (format!("--pid {pid} out"), "--output out"),
        (format!("--pid {pid} --job 1"), "--job"),
        ("--for 5s".into(), "add --pid PID or --job ID"),
        ("--job 1,2".into(), "not a job's id"),
    ] {
        env.sh(&format!("exec gpurun report {arguments}")).refuses(2, &[words]);
    }
    env.sh(&format!("gpurun report --pid {pid} --output machine/out"))
        .refuses(125, &["cannot write in machine/out", "--output"]);
    env.sh("PATH=bin gpurun report --job 1").refuses(2, &["squeue is not on PATH", "--pid"]);
    assert_eq!(env.sh("ls -d gpurun-report*").stdout, "");
    require!(root(), "root");
    env.sh(&format!("{AS_NOBODY} gpurun report --pid {pid}")).refuses(2, &["the user root"]);
    if gpurun::internal::sys::process::in_first_namespace() {
        env.sh("gpurun report --pid 1").refuses(2, &["part of the system"]);
        env.sh("gpurun report --pid 2").refuses(2, &["part of the system"]);
    }
}

#[test]
fn a_driver_that_hangs_or_crashes_is_named() {
    let mut env = env();
    let job = Background::start(&env, "exec load sleep 60 0", 1);
    let watch = format!("timeout 60 gpurun report -q --pid {} --for", job.pid());
    env.change(|machine| machine.crashes = vec!["nvmlDeviceGetPowerUsage".into()]);
    env.sh(&format!("{watch} 1s")).refuses(125, &["could not be watched", "gpurun doctor"]);
    assert_eq!(env.sh("ls -d gpurun-report*").stdout, "");
    env.change(|machine| machine.hangs = std::mem::take(&mut machine.crashes));
    env.sh(&format!("{watch} 3.3s")).ok().prints(&["gave no answer"]);
    assert_eq!(env.running().len(), 1);
}

#[test]
fn mps_clients_are_ranks_and_their_daemon_is_none() {
    let env = env().with_mps();
    let job =
        Background::start(&env, "exec gpurun -n 2 --mpi none --gpu-ids 0 --mps load sleep 60", 2);
    assert_eq!(of_ranks(&glance(&env, job.pid()), "gpus"), json!([[0], [0]]));
    assert_eq!(env.sh("cat gpurun-report-pid-*/nodes/*").json()["mps"], true);
    drop(job);
    env.nothing_runs_within(20);
}

#[test]
fn a_driver_mismatch_is_repaired_for_the_watch() {
    require!(root(), "root");
    let mut env = crate::shim::upgraded_env();
    env.change(|machine| machine.gpus[0].busy = 42);
    env.install_driver("old", DRIVER);
    let job = Background::start(&env, "CUDA_VISIBLE_DEVICES=0 exec sleep 60", 0);
    let watch = format!("gpurun report --json --for 0.6s --shim-from old --pid {}", job.pid());
    let report = env.sh(&crate::shim::with_module(&watch)).ok().json();
    assert_eq!((&report["utilization_percent"], &report["missing"]), (&json!(42.0), &json!([])));
}

#[test]
fn an_amd_gpu_is_watched_through_its_own_driver() {
    require!(root(), "root");
    let node = crate::amd::four_cards();
    node.write_pci("0000:03:00.0", "gpu_busy_percent", 93);
    node.script("job", "d=/sys/class/kfd/kfd/proc/$$; mkdir -p $d; echo $((300 << 20)) >$d/vram_1004; exec sleep 60");
    let report = node.run("./job & gpurun report --json --for 1s --pid $!; kill $!").ok().json();
    assert_eq!(
        json!([report["utilization_percent"], report["job_peak_mib"]]),
        json!([93.0, 300]),
        "{report:#}"
    );
}

#[test]
fn where_the_driver_lists_no_processes_the_mask_says_which_gpu_is_the_jobs() {
    require!(root(), "root");
    let watch =
        "ZE_AFFINITY_MASK=2 sleep 60 & sleep 0.2; gpurun report --json --for 1s --pid $!; kill $!";
    let report = crate::intel::two_cards().run(watch).ok().json();
    assert_eq!((of_ranks(&report, "gpus"), &report["job_peak_mib"]), (json!([[2]]), &Value::Null));
    assert_eq!(report["utilization_percent"].as_f64().map(f64::round), Some(40.0), "{report:#}");
}
